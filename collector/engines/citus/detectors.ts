import { distinct } from '../../../agent/collections.js';
import { locksOf, wantedLock } from '../../graph/claims.js';
import { sessionsOf } from '../../graph/describe.js';
import type { FindingGraph } from '../../graph/findings.js';
import { isWaiter, type Waiting } from '../../graph/node.js';
import { duration } from '../../text/words.js';

const ownWaiters = (nodes: Waiting[]): Waiting[] =>
  nodes.filter((node) => isWaiter(node) && node.wait.kind !== 'worker');

export const routeAcross = (members: Waiting[]): string | null =>
  distinct(ownWaiters(members).map(({ instance }) => instance)).length > 1 ? 'across nodes' : null;

/** A node's own detector does not know that two connections are one session, so each must wait for the next itself. */
export function isWithinOneNode(cycle: Waiting[]): boolean {
  const waiters = ownWaiters(cycle);
  return waiters.every((waiter, index) => {
    const next = waiters[(index + 1) % waiters.length]!;
    const wanted = wantedLock(waiter)?.tag;
    return (
      next !== waiter && next.instance === waiter.instance && locksOf(next).some(({ tag }) => tag === wanted)
    );
  });
}

/** Each node's daemon looks for cycles through the transactions that began there. */
export function globalResponse({ cycle }: FindingGraph): string {
  const periods = sessionsOf(cycle).flatMap(
    ({ instance }) => instance.engine?.globalDetectorPeriodMillis ?? [],
  );
  return periods.length > 0
    ? `Citus's distributed deadlock detector should cancel one of them within ${duration(Math.min(...periods))}.`
    : 'Citus will not detect this: citus.distributed_deadlock_detection_factor is -1.';
}
