import { groupBy } from '../../../agent/collections.js';
import { originOf, UNLISTED_NODE } from '../../../agent/engines/citus/origin.js';
import type { Instance } from '../../../agent/observation/types.js';
import { ageOf } from '../../graph/describe.js';
import { isNamedServer, namedServerOf, ownerOf, type Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { READ_LAG_MILLIS } from '../distributed/two-phase.js';

const isCoordinator = ({ member }: Instance): boolean => member?.group === 0;

export const nodeName = (instance: Instance): string =>
  `${isCoordinator(instance) ? 'coordinator' : 'worker'} ${instance.server}`;

const byCluster = ({ now }: WaitGraph): Map<string, Instance[]> => groupBy(now.instances, namedServerOf);

/** All the nodes of the cluster that this one is in. */
export const nodesWith = (graph: WaitGraph, instance: Instance): Instance[] =>
  graph.derive(byCluster).get(namedServerOf(instance))!;

/** The node that a global pid names. */
export const nodeById = (graph: WaitGraph, neighbour: Instance, id: number): Instance | undefined =>
  nodesWith(graph, neighbour).find((one) =>
    id === UNLISTED_NODE ? isCoordinator(one) : one.member?.id === id,
  );

/** A connection can outlive the backend that opened it, whose pid then goes to another. */
function openerOf(graph: WaitGraph, connection: Process): Process | undefined {
  const origin = originOf(connection.backend);
  const instance = origin && nodeById(graph, connection.instance, origin.node);
  const opener = instance?.source === 'sql' ? graph.process(instance, origin!.pid) : undefined;
  if (!opener || originOf(opener.backend)) return undefined;
  const [age, openerAge] = [connection, opener].map((node) => ageOf(node, node.backend.startedAt));
  return (age ?? 0) <= (openerAge ?? Infinity) + READ_LAG_MILLIS ? opener : undefined;
}

/** Gives each internal connection to the user's backend, on whichever node that is. */
export function joinSessions(graph: WaitGraph, instances: Instance[]): void {
  const processes = instances.flatMap((instance) => graph.processesOf(instance));
  for (const node of processes) {
    const { instance, backend } = node;
    const opener = openerOf(graph, node);
    if (opener) {
      node.owner = opener;
      if (backend.leaderPid) node.isWorker = true;
      node.session = opener.session = opener.id;
      node.label = `connection to ${nodeName(instance)}`;
    } else if (!isNamedServer(instance)) node.label += ` on ${nodeName(instance)}`;
  }
  const inSessions = processes.filter(({ session }) => session);
  for (const [{ id }, members] of groupBy(inSessions, ownerOf)) graph.sessions.set(id, members);
}

export const connectionsOf = (graph: WaitGraph, session: Process): Process[] =>
  graph.sessionOf(session).filter(({ owner }) => owner === session);
