import { distinct, groupBy, remember } from '../../agent/collections.js';
import { shapeOf } from '../activity/statement-shape.js';
import { advice } from '../advice/remedies.js';
import { ruleOf } from '../engines/wait-kinds.js';
import { applicationOf } from '../graph/describe.js';
import { ownerOf, type Node } from '../graph/node.js';
import { CONTENDED_MILLIS, holdersFor } from '../graph/queues.js';
import { codeTagsIn } from '../text/code-tags.js';
import { redactKeepingTags } from '../text/redact.js';
import { tokens } from '../text/sql-tokens.js';
import { count, duration, listOf } from '../text/words.js';
import type { Finding, Party, Queue } from './verdict.js';

const PARTIES_SHOWN = 3;
const TAGS_SHOWN = 2;
const TAKES_TURNS = 'Ending a session will not help, because the next one takes its place.';

/** The queues that move but do not drain, among waiters whose holders keep changing. */
export function contentionsAmong(waiters: Node[], stuckAfterMillis: number): Finding[] {
  const queued = waiters.flatMap((node) => {
    const rule = ruleOf(node)?.queue;
    const subject = rule?.subjectOf(node);
    return rule && subject ? { node, rule, subject, ...rule.timeInQueue(node) } : [];
  });
  const queues = groupBy(queued, ({ subject }) => `${subject.place} ${subject.name}`);
  return [...queues].flatMap(([key, members]) => {
    members.sort((a, b) => b.millis - a.millis);
    // A long statement that is twice seen in a brief wait has not waited all that time, so one such is no evidence.
    const slow = members.filter(({ millis }) => millis >= CONTENDED_MILLIS);
    if (slow.length < 2 && !slow.some(({ timing }) => timing !== 'up to')) return [];
    const [{ rule, subject, millis: lastedMillis, timing }] = members as [(typeof members)[number]];
    for (const { node, millis, timing: own } of members)
      Object.assign(node.wait!, { waitedMillis: millis, timing: own });
    const blocked = members.map(({ node }) => node);
    const [sessions, holders] = [distinct(blocked.map(ownerOf)), holdersFor(blocked)];
    const { hint = TAKES_TURNS, remedies } = rule.advise(blocked[0]!, holders);
    const queue: Queue = {
      object: subject.name,
      length: sessions.length,
      longestMillis: lastedMillis,
      medianMillis: members[Math.floor(members.length / 2)]!.millis,
      holders,
      waiting: partiesOf(sessions),
      holding: partiesOf(holders),
    };
    return {
      ...{
        kind: 'contended',
        key: `contended ${key}`,
        queue,
        blocked,
        roots: [],
        cycle: [],
        suspects: [],
        behind: new Map(),
      },
      summary: summaryOf(queue, rule.noun),
      engineResponse: null,
      hints: [hint],
      remedies: remedies.map(advice),
      prevention: null,
      lastedMillis,
      timing,
      stuck: lastedMillis >= stuckAfterMillis,
    };
  });
}

function partiesOf(sessions: Node[]): Party[] {
  const shapes = new Map<string, string>();
  const queryOf = ({ backend }: Node): string => backend?.query ?? '';
  const shape = (node: Node): string => remember(shapes, queryOf(node), () => shapeOf(queryOf(node)));
  return [...groupBy(sessions, (node) => `${applicationOf(node)} ${shape(node)}`).values()]
    .sort((a, b) => b.length - a.length)
    .slice(0, PARTIES_SHOWN)
    .map((same) => ({
      statement: [shape(same[0]!), ...commonestTags(same.map(queryOf))].join(' '),
      application: applicationOf(same[0]!),
      sessions: same.length,
    }));
}

/** The comments that name the code behind these statements. */
function commonestTags(queries: string[]): string[] {
  const comments = queries
    .filter((query) => query.includes('/*'))
    .flatMap((query) => [...tokens(redactKeepingTags(query))])
    .filter(({ kind, text }) => kind === 'comment' && codeTagsIn(text).length > 0);
  return [...groupBy(comments, ({ text }) => text)]
    .sort((a, b) => b[1].length - a[1].length)
    .slice(0, TAGS_SHOWN)
    .map(([text]) => text);
}

function summaryOf({ object, length, longestMillis, waiting }: Queue, noun: string): string {
  const applications = distinct(waiting.flatMap(({ application }) => application ?? []));
  const who = `${count(length, noun)}${applications.length > 0 ? ` (${listOf(applications)})` : ''}`;
  return `${who} ${length > 1 ? 'queue' : 'queues'} for ${object}. The queue moves but does not drain, and the oldest statement has waited ${duration(longestMillis)}.`;
}
