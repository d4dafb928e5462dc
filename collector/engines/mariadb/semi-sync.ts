import { COMMITTING, SEMI_SYNC } from '../../../agent/engines/mariadb/states.js';
import type { WaitEvent } from '../../../agent/observation/types.js';
import { isUnexplained } from '../../graph/lasting.js';
import { statementWait, type Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import type { WaitRule } from '../wait-rule.js';

function addReplicaWaits(graph: WaitGraph): void {
  for (const instance of graph.now.instances) {
    if (!instance.mariadb) continue;
    const showing = ({ name }: WaitEvent): Process[] =>
      graph
        .processesOf(instance)
        .filter((node) => node.backend.waitEvent?.name === name && isUnexplained(node));
    const waiters = showing(SEMI_SYNC);
    if (waiters.length === 0) continue;
    const replica = graph.thing(instance, 'standby', 'semi-sync', {
      label: 'the semi-synchronous replica',
      explanation:
        instance.mariadb.semiSync.replicas > 0
          ? {
              state: 'is connected but not confirming commits',
              advice: 'Check the replica and the network to it, or set rpl_semi_sync_master_enabled = OFF',
            }
          : {
              state: 'is not connected',
              advice: 'Bring the replica back, or set rpl_semi_sync_master_enabled = OFF',
            },
    });
    const wait = { kind: 'standby' as const, on: [replica], what: 'the replica to confirm its commit' };
    for (const node of waiters) node.wait = statementWait(node, wait);
    // With the wait point AFTER_SYNC, one commit waits for its whole group, and later groups for that.
    for (const node of showing(COMMITTING))
      node.wait = statementWait(node, { ...wait, evidence: 'inferred' });
  }
}

export const SEMI_SYNC_WAIT: WaitRule = {
  find: { own: addReplicaWaits },
  endsOn: 'progress',
  seenBy: [],
  cure: () => 'none',
  preventWait: () => [
    {
      text: 'Keep a second semi-synchronous replica, since a commit needs only one, and keep rpl_semi_sync_master_timeout below what clients will wait',
    },
  ],
};
