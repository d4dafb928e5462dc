import type { Instance } from '../../../agent/observation/types.js';
import type { Node } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { segmentName } from './sessions.js';

/** A Greenplum instance has one synchronous standby at most, and the catalog says where. */
export function mirrorOf(graph: WaitGraph, instance: Instance): Node {
  const sender = graph.processesOf(instance).find(({ backend }) => backend.application === 'gp_walreceiver');
  const name =
    instance.segment === -1 ? 'the standby coordinator' : `the mirror of ${segmentName(instance.segment)}`;
  const otherwise =
    instance.segment === -1
      ? 'remove it with gpinitstandby -r'
      : 'stop it, so that the fault prober marks it down and commits go on without it';
  const label = instance.mirror ? `${name} (${instance.mirror})` : name;
  return graph.thing(instance, 'standby', 'mirror', {
    label,
    sender,
    explanation: {
      state: sender ? 'is connected but not confirming commits' : 'is not confirming commits',
      advice: `Check ${label} and the network to it; or ${otherwise}`,
    },
  });
}
