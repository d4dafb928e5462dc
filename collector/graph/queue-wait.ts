import { distinct, groupBy, largest } from '../../agent/collections.js';
import { ageOf } from './describe.js';
import { isProcess, type Node, type Process, type Timing, type Waiting } from './node.js';
import { FIRM_MILLIS, hadWaited, hasMovedOn, hasStatementOf, isInBlock, stayedInQueue } from './queues.js';
import { inSameStatement, type WaitGraph } from './wait-graph.js';

export interface Queued {
  node: Waiting;
  millis: number;
  timing: Timing;
}

/** The newest arrivals tell a queue's pace, since few of them have left. */
export const MOST_GAPS = 12;

const quantile = (values: number[], share: number): number =>
  values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)] ?? 0;

/** How long the members of a queue have waited so far. Rows are not granted in order, so their oldest wait is luck. */
export function waitSoFar(members: Queued[]): number {
  const known = members.filter(({ timing }) => timing !== 'up to').map(({ millis }) => millis);
  // A long statement that is twice seen in a brief wait has not waited all that time, so one such is no evidence.
  const typical =
    members.length > 1
      ? quantile(
          members.map(({ millis }) => millis),
          1 / 2,
        )
      : 0;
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
 * Whether a lock that nobody is known to have held in both looks has passed from one to another. It has not if its first
 * holder and its waiters all came between the looks, or if a summary of the lock table left the holder out.
 */
export function showsHandOver(graph: WaitGraph, waiters: Node[], holders: Node[]): boolean {
  const wasInTheWay = (holder: Node): boolean => {
    const { lockSummary, blockers = {} } = graph.earlier(holder.instance) ?? {};
    if (!lockSummary || hadWaited(holder)) return false;
    return (
      !hasMovedOn(holder) ||
      Object.values(blockers).some((pids) => pids.some((pid) => pid === holder.backend?.pid))
    );
  };
  return [...waiters, ...holders].some(hadWaited) && !holders.some(wasInTheWay);
}

/**
 * The times between the arrivals that the two looks show, the newest first. A queue that does not drain is joined as often
 * as it is left, so each is one turn, or several if some have come and gone unseen.
 */
export function arrivalGaps(members: Queued[], holders: Node[], gapMillis: number): number[] {
  const waiters = members.map(({ node }) => node).filter(isProcess);
  const [first] = waiters;
  if (!first) return [];
  const staying = members.filter(({ node }) => stayedInQueue(node));
  const newcomers = waiters.filter((node) => !stayedInQueue(node));
  const present = holders.filter(isProcess);

  /** When it joined, if the look before saw it wait or have a turn that is now over. */
  const joinedBefore = (node: Node): number | null | undefined =>
    hadWaited(node)
      ? node.earlier?.queryStartedAt
      : hasMovedOn(node)
        ? node.earlier?.transactionStartedAt
        : null;
  const hasLasted = (node: Node): boolean => (ageOf(node, joinedBefore(node)) ?? 0) >= 1.5 * gapMillis;
  const others = [...newcomers, ...present];
  // Brief waits in two looks are not one queue, and the time between the looks is not a turn.
  const isOneQueue =
    staying.length > (others.some(hasLasted) ? 0 : 1) ||
    others.some((node) => hadWaited(node) && hasLasted(node)) ||
    present.some((node) => hadWaited(node) && !hasMovedOn(node));
  if (!isOneQueue) return [];

  const joinedSince = (holder: Process): number | null => {
    const { queryStartedAt, transactionStartedAt } = holder.backend;
    if (!hasMovedOn(holder)) return null;
    if (hasStatementOf(holder, first)) return queryStartedAt;
    return isInBlock(holder.backend) ? transactionStartedAt : null;
  };
  const agesOf = (node: Node, since: number | null): number[] =>
    distinct([joinedBefore(node), since]).flatMap((time) => ageOf(node, time) ?? []);
  const ages = [
    ...staying.map(({ millis }) => millis),
    // A statement that was doing something else in the look before may have joined at any time since.
    ...newcomers.flatMap((node) => agesOf(node, inSameStatement(node) ? null : node.backend.queryStartedAt)),
    ...present.flatMap((node) => agesOf(node, joinedSince(node))),
  ].sort((a, b) => a - b);
  return ages
    .slice(1, 1 + MOST_GAPS)
    .map((age, index) => age - ages[index]!)
    .filter((gap) => gap < FIRM_MILLIS);
}

/** A gap errs on the long side, so one of the shorter is the turn. */
export const turnFrom = (gaps: number[]): number => quantile(gaps, gaps.length > 3 ? 1 / 3 : 1 / 2);
