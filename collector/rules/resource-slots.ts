import { groupBy } from '../../agent/collections.js';
import type { Instance } from '../../agent/observation.js';
import { statementWait } from '../graph.js';
import { hasSameWaitEvent, sessionKey, type Scene } from '../scene.js';
import { allExcept } from './all-except.js';
import { lockWait, type ContendedLock } from './lock-queue.js';

/** Any statement that ends frees a slot in its resource queue. */
export function addResourceQueue(scene: Scene, { tag, instance, holders, waiters }: ContendedLock): void {
  // A holder that is new since the look before means that the queue moves.
  if (instance.locks.filter((lock) => lock.tag === tag && lock.granted).length > holders.length) return;
  const object = waiters[0]?.object;
  const holdersFor = allExcept(
    scene,
    instance,
    { key: `slots/${tag}`, label: `holders of ${object}`, needs: 'any' },
    holders,
  );
  for (const waiter of waiters) {
    const on = holdersFor(waiter.party);
    if (on.length > 0)
      waiter.node.wait = lockWait(waiter, {
        kind: 'resource-queue',
        needs: 'any',
        on,
        what: `a slot in ${object}`,
      });
  }
}

/** Any transaction that ends frees a slot in its resource group. Only the coordinator queues for one. */
export function addResourceGroupWaits(scene: Scene, instance: Instance): void {
  if (instance.segment !== -1) return;
  const members = instance.backends
    .filter((backend) => backend.resourceGroup)
    .map((backend) => scene.process(instance, backend.pid)!);
  for (const [id, group] of groupBy(members, (node) => node.backend!.resourceGroup!.id)) {
    const object = `resource group ${group[0]!.backend!.resourceGroup!.name}`;
    const byWaiting = groupBy(group, (node) => node.backend!.waitEvent?.type === 'ResourceGroup');
    const running = (byWaiting.get(false) ?? []).filter(
      (node) => !node.owner && node.backend!.transactionStartedAt !== null,
    );
    // A slot that changed hands means that the queue moves.
    if (running.some((node) => node.earlier?.transactionStartedAt !== node.backend!.transactionStartedAt))
      continue;
    const holders = running.map((node) => ({ node, party: sessionKey(node) }));
    const holdersFor = allExcept(
      scene,
      instance,
      { key: `slots/${id}`, label: `holders of ${object}`, needs: 'any' },
      holders,
    );
    for (const node of (byWaiting.get(true) ?? []).filter(hasSameWaitEvent)) {
      const on = holdersFor(sessionKey(node));
      if (on.length === 0) {
        const explanation = {
          state: 'has no running transaction that could free one',
          advice: 'Raise its CONCURRENCY with ALTER RESOURCE GROUP',
        };
        on.push(scene.thing(instance, 'unknown', `slots/${id}`, { label: object, explanation }));
      }
      node.wait = statementWait(node, {
        kind: 'resource-group',
        needs: 'any',
        on,
        what: `a slot in ${object}`,
        object,
      });
    }
  }
}
