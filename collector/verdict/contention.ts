import { distinct, groupBy, remember } from '../../agent/collections.js';
import { isIdle } from '../../agent/observation/types.js';
import { advice } from '../advice/remedies.js';
import { sessionsOf } from '../graph/describe.js';
import { namedServerOf, type Node } from '../graph/node.js';
import { holdersFor, isLockWaiter, subjectOf, timeInQueue, type QueueSubject } from '../graph/queues.js';
import { redactLiterals } from '../text/redact.js';
import { count, duration, listOf } from '../text/words.js';
import { CONTENDED_MILLIS } from './roots.js';
import type { Finding, Party, Queue } from './verdict.js';

const PARTIES_SHOWN = 3;
const STATEMENT_CHARACTERS = 1000;

const ADVICE: Record<QueueSubject['kind'], string> = {
  rows: 'Writers of one row take turns, so spread the writes over more rows, or batch them',
  relation:
    'These statements take conflicting locks on it, so run fewer of them at once, or use a weaker lock',
  extension: 'Writers take turns to add pages to it, so load in larger batches, or partition it',
  notify:
    'Transactions that have sent a NOTIFY commit one at a time, so send fewer, or send them from one session',
  advisory: 'Its users take turns, so use a narrower key, or try for it with pg_try_advisory_lock',
  other: 'These statements take turns on it, so run fewer of them at once',
};

/** The queues that move but do not drain, among waiters whose holders keep changing. */
export function contentionsAmong(waiters: Node[], stuckAfterMillis: number): Finding[] {
  const queued = waiters.flatMap((node) => {
    const subject = isLockWaiter(node) && subjectOf(node);
    return subject ? { node, subject, ...timeInQueue(node) } : [];
  });
  const queues = groupBy(
    queued,
    ({ node, subject }) => `${namedServerOf(node.instance)} ${node.backend!.database} ${subject.name}`,
  );
  return [...queues].flatMap(([key, members]) => {
    members.sort((a, b) => b.millis - a.millis);
    // A long statement that is twice seen in a brief wait has not waited all that time, so one such is no evidence.
    const slow = members.filter(({ millis }) => millis >= CONTENDED_MILLIS);
    if (slow.length < 2 && !slow.some(({ timing }) => timing !== 'up to')) return [];
    const [{ subject, millis: lastedMillis, timing }] = members as [(typeof members)[number]];
    for (const { node, millis, timing: own } of members)
      Object.assign(node.wait!, { waitedMillis: millis, timing: own });
    const blocked = members.map(({ node }) => node);
    const [sessions, holders] = [sessionsOf(blocked), holdersFor(blocked)];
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
      summary: summaryOf(queue),
      engineResponse: null,
      hints: ['Ending a session will not help, because the next one takes its place.'],
      remedies: [causeOf(holders, subject), ADVICE[subject.kind]].map(advice),
      prevention: null,
      lastedMillis,
      timing,
      stuck: lastedMillis >= stuckAfterMillis,
    };
  });
}

function partiesOf(sessions: Node[]): Party[] {
  const shapes = new Map<string, string>();
  const statementOf = ({ backend }: Node): string =>
    remember(shapes, backend?.query ?? '', () =>
      redactLiterals(backend?.query ?? '').slice(0, STATEMENT_CHARACTERS),
    );
  return [...groupBy(sessions, (node) => `${node.backend?.application} ${statementOf(node)}`).values()]
    .sort((a, b) => b.length - a.length)
    .slice(0, PARTIES_SHOWN)
    .map((same) => ({
      statement: statementOf(same[0]!),
      application: same[0]!.backend?.application ?? null,
      sessions: same.length,
    }));
}

function summaryOf({ object, length, longestMillis, waiting }: Queue): string {
  const applications = distinct(waiting.flatMap(({ application }) => application ?? []));
  const who = `${count(length, 'session')}${applications.length > 0 ? ` (${listOf(applications)})` : ''}`;
  return `${who} ${length > 1 ? 'queue' : 'queues'} for ${object}. The queue moves but does not drain, and the oldest statement has waited ${duration(longestMillis)}.`;
}

/** What the holders do with their turn is what sets the queue's pace. */
function causeOf(holders: Node[], { kind }: QueueSubject): string {
  const most = (test: (node: Node) => boolean): boolean => holders.filter(test).length * 2 > holders.length;
  if (kind === 'notify' || most(isCommitting))
    return 'Speed up commits, since each turn lasts as long as one. Look at the disk, commit_delay and any synchronous standby';
  if (most(({ backend }) => backend !== undefined && isIdle(backend)))
    return 'Commit sooner: the holders idle inside their transactions';
  if (most(isLockWaiter)) return 'Take this lock last: the holders wait for other locks while they have it';
  return 'Take this lock last, or shorten what follows it: the holders run statements while they have it';
}

const isCommitting = ({ backend }: Node): boolean =>
  /^(SyncRep|WAL(Write|Sync)|CommitDelay)$/i.test(backend?.waitEvent?.name ?? '');
