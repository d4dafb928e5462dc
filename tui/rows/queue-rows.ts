import { fullLabel } from '../../collector/graph/describe.js';
import { ownerOf } from '../../collector/graph/node.js';
import { count, duration } from '../../collector/text/words.js';
import type { Finding, Queue, StatementGroup } from '../../collector/verdict/verdict.js';
import { matches, note, queryOf, waitedOf, type Row } from './rows.js';
import { pad, span } from './text.js';

const LABEL_COLUMNS = 9;

export const groupText = ({ sessions, application }: StatementGroup): string =>
  `${count(sessions, 'session')}${application ? ` of ${application}` : ''}`;

/** Both sides of a queue that moves. Its members change at every look, so they are counted, and only the oldest are named. */
export function queueRows(
  { key, blocked }: Finding,
  queue: Queue,
  { fold, filter }: { fold: number; filter?: string },
): Row[] {
  const side = (label: string, groups: StatementGroup[]): Row[] =>
    groups.map((group, index) => ({
      line: [
        ...pad([span(index === 0 ? label : '', 'strong')], LABEL_COLUMNS),
        span(`${groupText(group)}${group.statement && ': '}`),
        span(group.statement, 'code'),
      ],
      key: `${key} ${label} ${index}`,
    }));
  const waiters = filter ? blocked.filter((node) => matches(node, filter)) : blocked;
  const oldest = waiters.slice(0, fold).map((node, index): Row => ({
    line: [
      ...pad([span(index === 0 ? 'Oldest' : '', 'strong')], LABEL_COLUMNS),
      span(`${fullLabel(node)} `),
      span(`(${waitedOf(node)}) `, 'faint'),
      span(queryOf(ownerOf(node)) ?? '', 'code'),
    ],
    key: `${key} ${node.id}`,
    node,
  }));
  const total = `${queue.length} in the queue. Half have waited ${duration(queue.medianMillis)} or more.`;
  return [...side('Holding', queue.holding), ...side('Waiting', queue.waiting), ...oldest, note(total)];
}
