import { distinct } from '../../../agent/collections.js';
import { wantedLock } from '../../graph/claims.js';
import { productOf, sessionsOf } from '../../graph/describe.js';
import type { FindingGraph } from '../../graph/findings.js';
import type { Node } from '../../graph/node.js';
import { reliesOnQueue } from '../../graph/queues.js';
import { duration } from '../../text/words.js';

const lockWaiters = (nodes: Node[]): Node[] => nodes.filter(({ wait }) => wait!.kind !== 'dispatch');

/** The chain passes through the coordinator backends, but the executors that hold the locks wait for each other too. */
export function isWithinOneSegment(cycle: Node[]): boolean {
  const executors = lockWaiters(cycle);
  return executors.every(
    ({ wait, instance }) =>
      wait!.kind === 'lock' && instance === executors[0]!.instance && (instance.segment ?? -1) >= 0,
  );
}

export const spansSegments = (members: Node[]): boolean =>
  distinct(lockWaiters(members).map(({ instance }) => instance)).length > 1;

/** The global detector expects a lock that can go early to do so, unless its holder waits on the same instance. */
function isDroppedByDetector(waiter: Node, index: number, cycle: Node[]): boolean {
  const lock = waiter.wait!.kind === 'lock' && wantedLock(waiter);
  if (!lock || lock.type === 'transactionid' || (lock.type === 'relation' && lock.heldToEnd !== false))
    return false;
  return cycle[(index + 1) % cycle.length]!.wait!.kind !== 'lock';
}

export function globalResponse({ roots, cycle }: FindingGraph): string | null {
  const { version, globalDetectorPeriodMillis: period } = roots[0]!.instance.engine!;
  if (reliesOnQueue(roots) || sessionsOf(roots).length === 1 || cycle.some(isDroppedByDetector)) return null;
  return period
    ? `${productOf(version)}'s global deadlock detector should cancel one of them within ${duration(period)}.`
    : `${productOf(version)} will not detect this: its global deadlock detector is off.`;
}
