import { groupBy, onceFor } from '../../../agent/collections.js';
import type { ExecutorWait, Instance, Peer, PeerListKey } from '../../../agent/observation/types.js';
import type { Node, Process } from '../../graph/node.js';
import { inSameStatement, type WaitGraph } from '../../graph/wait-graph.js';
import { segmentName, segmentOf } from './sessions.js';

type WaitOf<Kind> = Extract<ExecutorWait, { kind: Kind }>;

const byWaitKind = onceFor((session: Process[]) =>
  groupBy(session, ({ backend }) => backend.executor?.memory?.wait?.kind),
);

/** Those of a session's processes whose memory shows a wait of this kind. */
export const showing = (session: Process[], kind: ExecutorWait['kind']): Process[] =>
  byWaitKind(session).get(kind) ?? [];

/** The wait of this kind that a Greenplum process's memory shows, if nothing has moved since the look before. */
export function steadyWait<Kind extends ExecutorWait['kind']>(
  node: Process,
  kind: Kind,
): WaitOf<Kind> | null {
  const now = node.wait ? undefined : node.backend.executor?.memory;
  if (now?.wait?.kind !== kind) return null;
  const before = node.earlier?.executor?.memory;
  // What a stopped process waited for may have arrived long ago.
  if (!before?.wait || node.activity === 'stopped' || !inSameStatement(node)) return null;
  return now.progress === before.progress && isSameWait(now.wait, before.wait)
    ? (now.wait as WaitOf<Kind>)
    : null;
}

function isSameWait(now: ExecutorWait, before: ExecutorWait): boolean {
  if ('motion' in now && 'motion' in before)
    return (
      now.kind === before.kind && now.interconnect === before.interconnect && now.motion === before.motion
    );
  if (now.kind === 'share' && before.kind === 'share')
    return now.share === before.share && now.role === before.role;
  if (now.kind === 'dispatch' && before.kind === 'dispatch')
    return now.executors.length === before.executors.length;
  return now.kind === before.kind;
}

export function unseenSegment(graph: WaitGraph, waiter: Node, segment: number): Node {
  return graph.thing(
    segmentOf(graph, waiter.instance, segment) ?? waiter.instance,
    'unknown',
    `segment/${segment}`,
    {
      label: segmentName(segment),
      explanation: {
        state: 'cannot be seen',
        advice: 'Check that each segment named here is running and reachable; the blind spots say more',
      },
    },
  );
}

/** A peer of `waiter`'s session that will never act. */
export function gonePeer(
  graph: WaitGraph,
  waiter: Process,
  {
    segment,
    key,
    label,
    state,
    advice,
  }: { segment: number; key: string; label: string; state: string; advice: string },
): Node {
  const instance = segmentOf(graph, waiter.instance, segment) ?? waiter.instance;
  const fields = { label: `${label} on ${segmentName(segment)}`, gone: true, explanation: { state, advice } };
  return graph.thing(instance, 'unknown', `gone/${waiter.backend.session}/${key}`, fields);
}

/** The process at the far end of a connection: 'unseen' with its segment, or 'absent' from both looks. */
export function findPeer(
  graph: WaitGraph,
  waiter: Process,
  { segment, pid }: Peer,
): Process | 'unseen' | 'absent' {
  const instance = segmentOf(graph, waiter.instance, segment);
  if (!instance || instance.source === 'none') return 'unseen';
  const node = graph.process(instance, pid);
  if (node && (node.backend.session ?? waiter.backend.session) === waiter.backend.session) return node;
  return graph.earlier(instance)?.backends.every((backend) => backend.pid !== pid) ? 'absent' : 'unseen';
}

export function processAt(
  graph: WaitGraph,
  neighbour: Instance,
  { segment, pid }: Peer,
): Process | undefined {
  const instance = segmentOf(graph, neighbour, segment);
  return instance && graph.process(instance, pid);
}

const peerLists = ({ now }: WaitGraph): Map<PeerListKey, Peer[]> =>
  new Map(now.instances.flatMap((instance) => Object.entries(instance.peerLists ?? {})));

export const peersIn = (graph: WaitGraph, list: PeerListKey): Peer[] =>
  graph.derive(peerLists).get(list) ?? [];
