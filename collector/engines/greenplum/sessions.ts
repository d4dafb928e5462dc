import { groupBy, type NonEmpty } from '../../../agent/collections.js';
import type { Instance } from '../../../agent/observation/types.js';
import { namedServerOf, sessionKey, type Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';

export const isCoordinator = (node: Process): boolean => node.instance.segment === -1 && !node.owner;

export const segmentName = (segment: number | null): string =>
  segment === -1 ? 'the coordinator' : `seg${segment}`;

/** Executors can run on the coordinator's instance too, but the backend that started them is older. */
function nameSession(members: Process[]): void {
  const [coordinator] = members
    .filter((node) => node.instance.segment === -1)
    .sort((a, b) => (a.backend.startedAt ?? 0) - (b.backend.startedAt ?? 0));
  for (const node of members) {
    if (node === coordinator || node.instance.segment === null) continue;
    const { executor, pid } = node.backend;
    const where = segmentName(node.instance.segment);
    node.owner = coordinator;
    node.label = executor?.slice ? `slice ${executor.slice} on ${where}` : `executor ${pid} on ${where}`;
  }
}

export function joinSessions(graph: WaitGraph, instances: Instance[]): void {
  const processes = instances
    .flatMap((instance) => graph.processesOf(instance))
    .filter(({ backend }) => backend.session);
  for (const node of processes)
    node.session = `${namedServerOf(node.instance)}/session/${node.backend.session}`;
  for (const [key, members] of groupBy(processes, sessionKey)) {
    graph.sessions.set(key, members);
    nameSession(members);
  }
}

/** Another engine's cluster may be watched at the same time. */
export const greenplumSessions = ({ sessions }: WaitGraph): Process[][] =>
  [...sessions.values()].filter(([member]) => member?.backend.session !== null);

const bySegment = ({ now }: WaitGraph): Map<string, Instance> =>
  new Map(now.instances.map((instance) => [`${instance.cluster}/${instance.segment}`, instance]));

export const segmentOf = (graph: WaitGraph, neighbour: Instance, segment: number): Instance | undefined =>
  graph.derive(bySegment).get(`${neighbour.cluster}/${segment}`);

/** A session's processes on each segment, oldest first. That one is the writer: no reader can start without it. */
export function gangsOf(session: Process[]): NonEmpty<Process>[] {
  const onSegments = session.filter(({ instance }) => instance.segment !== -1);
  return [...groupBy(onSegments, (node) => node.instance).values()].map((gang) =>
    gang.sort((a, b) => (a.backend.startedAt ?? Infinity) - (b.backend.startedAt ?? Infinity)),
  );
}
