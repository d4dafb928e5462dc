import { groupBy } from '../../../../agent/collections.js';
import type { Instance } from '../../../../agent/observation/types.js';
import { allExcept } from '../../../graph/all-except.js';
import { sessionKey, statementWait } from '../../../graph/node.js';
import { hasSameWaitEvent, type WaitGraph } from '../../../graph/wait-graph.js';
import type { WaitRule } from '../../wait-rule.js';

/** Any transaction that ends frees a slot in its resource group. Only the coordinator queues for one. */
function addResourceGroupWaits(graph: WaitGraph, instance: Instance): void {
  if (instance.segment !== -1) return;
  const members = instance.backends
    .filter((backend) => backend.resourceGroup)
    .map((backend) => graph.process(instance, backend.pid)!);
  for (const [id, group] of groupBy(members, (node) => node.backend.resourceGroup!.id)) {
    const object = `resource group ${group[0].backend.resourceGroup!.name}`;
    const byWaiting = groupBy(group, (node) => node.backend.waitEvent?.type === 'ResourceGroup');
    const running = (byWaiting.get(false) ?? []).filter(
      (node) => !node.owner && node.backend.transactionStartedAt !== null,
    );
    // A slot that changed hands means that the queue moves.
    if (running.some((node) => node.earlier?.transactionStartedAt !== node.backend.transactionStartedAt))
      continue;
    const holders = running.map((node) => ({ node, locker: sessionKey(node) }));
    const holdersFor = allExcept(
      graph,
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
        on.push(graph.thing(instance, 'unknown', `slots/${id}`, { label: object, explanation }));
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

export const RESOURCE_GROUP: WaitRule = {
  find: { own: (graph) => graph.now.instances.forEach((instance) => addResourceGroupWaits(graph, instance)) },
  endsOn: 'commit',
  seenBy: [],
};
