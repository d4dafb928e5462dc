import { allExcept } from '../../../graph/all-except.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { contendedLocks } from '../../postgresql/waits/lock/contended.js';
import { lockWait, type ContendedLock } from '../../postgresql/waits/lock/queue.js';
import type { WaitRule } from '../../wait-rule.js';

/** Any statement that ends frees a slot in its resource queue. */
function addResourceQueue(graph: WaitGraph, { tag, instance, holders, waiters }: ContendedLock): void {
  // A holder that is new since the look before means that the queue moves.
  if (instance.locks.filter((lock) => lock.tag === tag && lock.granted).length > holders.length) return;
  const object = waiters[0]?.object;
  const holdersFor = allExcept(
    graph,
    instance,
    { key: `slots/${tag}`, label: `holders of ${object}`, needs: 'any' },
    holders,
  );
  for (const waiter of waiters) {
    const on = holdersFor(waiter.locker);
    if (on.length > 0)
      waiter.node.wait = lockWait(waiter, {
        kind: 'resource-queue',
        needs: 'any',
        on,
        what: `a slot in ${object}`,
      });
  }
}

function addResourceQueueWaits(graph: WaitGraph): void {
  for (const contended of graph.derive(contendedLocks))
    if (contended.type === 'resource queue') addResourceQueue(graph, contended);
}

export const RESOURCE_QUEUE: WaitRule = {
  find: { own: addResourceQueueWaits },
  endsOn: 'progress',
  seenBy: ['local detector'],
};
