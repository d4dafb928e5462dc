import type { Assessment } from '../../collector/advice/intervention.js';
import { ageOf, evidenceOf, fullLabel, predicateOf, waitClause } from '../../collector/graph/describe.js';
import { ownerOf, type Node } from '../../collector/graph/node.js';
import { capitalised, duration, listOf } from '../../collector/text/words.js';
import { BLANK, paragraph, queryOf, statementSpans, waitedOf, whoOf, type Row } from '../rows/rows.js';
import { pad, span } from '../rows/text.js';
import type { Origin } from './state.js';

const LABEL_COLUMNS = 17;

function table(entries: [string, string | number | null | undefined | false][]): Row[] {
  return entries.flatMap(([label, value]) =>
    value || value === 0
      ? paragraph([...pad([span(label, 'faint')], LABEL_COLUMNS), span(String(value))], LABEL_COLUMNS)
      : [],
  );
}

export function detailsRows(node: Node): Row[] {
  const { backend, prepared, wait, instance } = node;
  const age = (since: number | null | undefined): string | false =>
    ageOf(node, since) !== null && duration(ageOf(node, since)!);
  const query = queryOf(ownerOf(node));
  const caption =
    node.contended && !wait
      ? 'Latest statement, which need not be the one that took the lock:'
      : 'Statement:';
  return [
    { line: [span(fullLabel(node), 'strong')] },
    ...table([
      ['Status', wait ? [waitClause(node), waitedOf(node)].filter(Boolean).join('; ') : predicateOf(node)],
      [wait?.needs === 'any' ? 'Needs any of' : 'Needs all of', wait && listOf(wait.on.map(fullLabel), 6)],
      ['Evidence', wait && evidenceOf(node)],
      [
        'Holds',
        listOf(
          (node.contended ?? []).map(({ mode, object }) => `${mode} on ${object}`),
          6,
        ),
      ],
      ['Server', instance.server],
      ['Pid', backend?.pid],
      ['Session', backend?.session],
      ['User', backend?.user ?? prepared?.owner],
      ['Database', backend?.database ?? prepared?.database],
      ['Application', backend?.application],
      ['Client', backend?.client],
      ['Transaction age', age(backend?.transactionStartedAt ?? prepared?.preparedAt)],
      ['Connection age', age(backend?.startedAt)],
    ]),
    ...(query
      ? [
          BLANK,
          paragraph([span(caption, 'faint')]),
          ...query.split(/\r?\n/).map((text) => paragraph([span(text.replaceAll('\t', '    '), 'code')])),
        ]
      : []),
  ];
}

export function confirmRows({ action, target, consequences }: Assessment): Row[] {
  return [
    paragraph([span(`${capitalised(action)} ${fullLabel(target)} on ${target.instance.server}?`, 'bad')]),
    BLANK,
    { line: [span(whoOf(target))] },
    { line: statementSpans(target) },
    BLANK,
    ...consequences.map((sentence) => paragraph([span(sentence, 'warn')])),
  ];
}

const LIVE_KEYS: [string, string][] = [
  ['p, Space', 'pause the screen'],
  ['s', 'save what has been seen as a recording'],
  ['c, t', "cancel the selection's statement, or terminate its session; both ask first"],
  ['r', 'release a process that waitgraph hold keeps; it asks first'],
];

const REPLAY_KEYS: [string, string][] = [
  ['p, Space', 'play or pause'],
  [', .', 'one look back or forward'],
  ['[ ] { }', '10 seconds, or 5 minutes, back or forward'],
  ['- +', 'slower or faster'],
  ['n N', 'the next finding, or the one before'],
  ['g', 'go to a time'],
];

export const helpRows = (origin: Origin): Row[] => [
  { line: [span('Keys', 'strong')] },
  ...table([
    ['1 2 3 4, Tab', 'waits, held locks, slices, history'],
    ['Up Down, j k', 'select; also PgUp, PgDn, Home and End'],
    ['Enter', 'details of the selection'],
    ['e', 'expand or fold long queues'],
    ['/', 'filter by pid, user, application, object or query; Esc clears it'],
    ...(origin === 'recording' ? REPLAY_KEYS : LIVE_KEYS),
    ['q', 'quit'],
  ]),
  BLANK,
  paragraph([
    span(
      'Each tree starts with its root, and every line below waits for the one that it hangs from. In a cycle, follow the arrows.',
    ),
  ]),
];
