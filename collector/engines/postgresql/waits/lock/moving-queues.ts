import { wantedLock } from '../../../../graph/claims.js';
import { isFrozen, statementWait, type Node } from '../../../../graph/node.js';
import type { WaitGraph } from '../../../../graph/wait-graph.js';
import { movingQueue } from '../../../locks.js';
import { contendedLocks } from './contended.js';
import { lockWait } from './queue.js';

/** Whoever waits for a lock that nobody has held through both looks is in a queue that moves. It is never a root. */
export function addMovingQueues(graph: WaitGraph): void {
  const canWait = (node: Node): boolean =>
    !node.wait && !isFrozen(node) && graph.earlier(node.instance) !== undefined;
  for (const { instance, tag, type, waiters, arrivals, presentHolders } of graph.derive(contendedLocks)) {
    // The first in line for a row may be new, though the transaction that they all wait for is not.
    const firstInLine = type === 'tuple' ? presentHolders.filter(wantedLock).slice(0, 1) : [];
    for (const claim of [...waiters, ...arrivals].filter(({ node }) => canWait(node))) {
      const on =
        firstInLine.length > 0 && firstInLine[0] !== claim.node
          ? firstInLine
          : [movingQueue(graph, instance, tag, claim.lock.object, presentHolders)];
      claim.node.wait = lockWait(claim, { kind: 'lock', on, passing: true });
    }
  }
  // The two views are not read at one instant, so a waiter may be missing from the lock table.
  const unlisted = graph.withEvents.filter((node) => node.backend.waitEvent.type === 'Lock' && canWait(node));
  for (const node of graph.awaitedAmong(unlisted)) {
    const on = [movingQueue(graph, node.instance, 'unseen', 'something', [])];
    node.wait = statementWait(node, {
      kind: 'lock',
      on,
      what: 'a lock',
      passing: true,
      waitedMillis: 0,
      timing: 'exact',
    });
  }
}
