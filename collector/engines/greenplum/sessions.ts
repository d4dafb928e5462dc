import { flat, groupBy, remember, type NonEmpty } from '../../../agent/collections.js';
import type { Instance } from '../../../agent/observation/types.js';
import { namedServerOf, type Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';

export const isCoordinator = (node: Process): boolean => node.instance.segment === -1 && !node.owner;

export const segmentName = (segment: number | null): string =>
  segment === -1 ? 'the coordinator' : `seg${segment}`;

const sliceName = (slice: number): string => `slice ${slice}`;
const placeOf = (segment: number): string => ` on ${segmentName(segment)}`;

/** Executors can run on the coordinator's instance too, but the backend that started them is older. */
function nameSession(members: Process[], key: string): void {
  const [coordinator] = members
    .filter((node) => node.instance.segment === -1)
    .sort((a, b) => (a.backend.startedAt ?? 0) - (b.backend.startedAt ?? 0));
  const [places, slices] = [new Map<number, string>(), new Map<number, string>()];
  members.forEach((node) => {
    node.session = key;
    if (node === coordinator || node.instance.segment === null) return;
    const { executor, pid } = node.backend;
    node.owner = coordinator;
    node.label =
      (executor?.slice ? remember(slices, executor.slice, sliceName) : `executor ${pid}`) +
      remember(places, node.instance.segment, placeOf);
  });
}

export function joinSessions(graph: WaitGraph, instances: Instance[]): void {
  for (const [cluster, parts] of groupBy(instances, namedServerOf)) {
    const processes = flat(parts.map((part) => graph.processesOf(part)));
    for (const [number, members] of groupBy(processes, ({ backend }) => backend.session)) {
      if (!number) continue;
      const key = `${cluster}/session/${number}`;
      graph.sessions.set(key, members);
      nameSession(members, key);
    }
  }
}

/** Another engine's cluster may be watched at the same time. */
export const greenplumSessions = ({ sessions }: WaitGraph): Process[][] =>
  [...sessions.values()].filter(([member]) => member?.backend.session !== null);

const bySegment = ({ now }: WaitGraph): Map<Instance['cluster'], Map<number | null, Instance>> =>
  new Map(
    [...groupBy(now.instances, ({ cluster }) => cluster)].map(([cluster, parts]) => [
      cluster,
      new Map(parts.map((part) => [part.segment, part])),
    ]),
  );

export const segmentOf = (graph: WaitGraph, neighbour: Instance, segment: number): Instance | undefined =>
  graph.derive(bySegment).get(neighbour.cluster)?.get(segment);

/** A session's processes on each segment, oldest first. That one is the writer: no reader can start without it. */
export function gangsOf(session: Process[]): NonEmpty<Process>[] {
  const onSegments = session.filter(({ instance }) => instance.segment !== -1);
  return [...groupBy(onSegments, (node) => node.instance).values()].map((gang) =>
    gang.sort((a, b) => (a.backend.startedAt ?? Infinity) - (b.backend.startedAt ?? Infinity)),
  );
}
