import { distinct, groupBy, largest } from '../../agent/collections.js';
import { ageOf } from './describe.js';
import type { Node, Timing } from './node.js';
import { FIRM_MILLIS, hadWaited, hasMovedOn, hasStatementOf, stayedInQueue } from './queues.js';
import { inSameStatement, type WaitGraph } from './wait-graph.js';

export interface Queued {
  node: Node;
  millis: number;
  timing: Timing;
}

/** The newest arrivals tell a queue's pace, since few of them have left. */
export const MOST_GAPS = 12;

const lowerMedian = (values: number[]): number | undefined =>
  values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) / 2)];

/** How long the members of a queue have waited so far. Rows are not granted in order, so their oldest wait is luck. */
export function waitSoFar(members: Queued[]): number {
  const known = members.filter(({ timing }) => timing !== 'up to').map(({ millis }) => millis);
  // A long statement that is twice seen in a brief wait has not waited all that time, so one such is no evidence.
  const typical = members.length > 1 ? lowerMedian(members.map(({ millis }) => millis))! : 0;
  return Math.max(typical, largest(known));
}

/** How long those who now have their turn had waited for it by the look before, where the server dates waits. */
export function lastWaitOf(graph: WaitGraph, holders: Node[]): number {
  const waits = [...groupBy(holders.filter(hadWaited), ({ instance }) => instance)].flatMap(
    ([instance, nodes]) => {
      const pids = new Set<number | null | undefined>(nodes.map(({ backend }) => backend?.pid));
      const { clock = 0, locks = [] } = graph.earlier(instance) ?? {};
      return locks.flatMap(({ pid, waitStartedAt }) =>
        waitStartedAt !== null && pids.has(pid) ? clock - waitStartedAt : [],
      );
    },
  );
  return largest(waits.filter((millis) => millis < FIRM_MILLIS));
}

/**
 * The times between the arrivals that the two looks show, the newest first. A queue that does not drain is joined as often
 * as it is left, so each is one turn, or several if some have come and gone unseen.
 */
export function arrivalGaps(members: Queued[], holders: Node[], gapMillis: number): number[] {
  const waiters = members.filter(({ node }) => node.backend);
  if (waiters.length === 0) return [];
  const present = holders.filter(({ backend }) => backend);
  const ageThen = (node: Node): number | null =>
    ageOf(node, hadWaited(node) ? node.earlier!.queryStartedAt : node.earlier?.transactionStartedAt);

  // A statement that was doing something else in the look before may have joined at any time since.
  const ages = waiters.map(({ node, millis }) =>
    stayedInQueue(node) ? millis : inSameStatement(node) ? null : ageOf(node, node.backend!.queryStartedAt),
  );
  const left = [...waiters.map(({ node }) => node).filter((node) => !stayedInQueue(node)), ...present].filter(
    (node) => hadWaited(node) || hasMovedOn(node),
  );
  const hasLasted = (node: Node): boolean => (ageThen(node) ?? 0) - gapMillis >= gapMillis / 2;
  // Brief waits in two looks are not one queue, and the time between the looks is not a turn.
  const isOneQueue =
    left.some(
      (node) => hadWaited(node) && (hasLasted(node) || (holders.includes(node) && !hasMovedOn(node))),
    ) || waiters.filter(({ node }) => stayedInQueue(node)).length > (left.some(hasLasted) ? 0 : 1);
  if (isOneQueue) {
    ages.push(...left.map(ageThen));
    for (const holder of present.filter(hasMovedOn)) {
      const { queryStartedAt, transactionStartedAt } = holder.backend!;
      if (hasStatementOf(holder, waiters[0]!.node)) ages.push(ageOf(holder, queryStartedAt));
      else if (transactionStartedAt !== queryStartedAt) ages.push(ageOf(holder, transactionStartedAt));
    }
  }
  const sorted = distinct(ages.filter((age) => age !== null)).sort((a, b) => a - b);
  return sorted
    .slice(1, 1 + MOST_GAPS)
    .map((age, index) => age - sorted[index]!)
    .filter((gap) => gap < FIRM_MILLIS);
}

/** Most gaps are a turn or more. */
export const turnFrom = (gaps: number[]): number =>
  gaps.toSorted((a, b) => a - b)[Math.floor((gaps.length - 1) / 3)] ?? 0;
