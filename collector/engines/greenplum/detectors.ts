import { distinct } from '../../../agent/collections.js';
import { wantedLock } from '../../graph/claims.js';
import { productOf, sessionsOf } from '../../graph/describe.js';
import type { FindingGraph } from '../../graph/findings.js';
import { hasWait, type Waiting } from '../../graph/node.js';
import { reliesOnQueue } from '../../graph/queues.js';
import { duration } from '../../text/words.js';

const lockWaiters = (nodes: Waiting[]): Waiting[] => nodes.filter(({ wait }) => wait.kind !== 'dispatch');

/** The chain passes through the coordinator backends, but the executors that hold the locks wait for each other too. */
export function isWithinOneSegment(cycle: Waiting[]): boolean {
  const executors = lockWaiters(cycle);
  return executors.every(
    ({ wait, instance }) =>
      wait.kind === 'lock' && instance === executors[0]!.instance && (instance.segment ?? -1) >= 0,
  );
}

export const spansSegments = (members: Waiting[]): boolean =>
  distinct(lockWaiters(members).map(({ instance }) => instance)).length > 1;

/** The global detector expects a lock that can go early to do so, unless its holder waits on the same instance. */
function isDroppedByDetector(waiter: Waiting, index: number, cycle: Waiting[]): boolean {
  const lock = waiter.wait.kind === 'lock' && wantedLock(waiter);
  if (!lock || lock.type === 'transactionid' || (lock.type === 'relation' && lock.heldToEnd !== false))
    return false;
  return cycle[(index + 1) % cycle.length]!.wait.kind !== 'lock';
}

export function globalResponse({ roots, cycle }: FindingGraph): string | null {
  const { instance } = roots[0]!;
  const period = instance.engine?.globalDetectorPeriodMillis;
  if (
    sessionsOf(roots).length === 1 ||
    reliesOnQueue(roots.filter(hasWait)) ||
    cycle.some(isDroppedByDetector)
  )
    return null;
  return period
    ? `${productOf(instance)}'s global deadlock detector should cancel one of them within ${duration(period)}.`
    : `${productOf(instance)} will not detect this: its global deadlock detector is off.`;
}
