import { isIdle, type ExecutorWait, type Peer } from '../../agent/observation.js';
import type { Node } from '../graph.js';
import { inSameStatement, segmentName, type Scene } from '../scene.js';

/** The wait that a Greenplum process's memory shows, if nothing has moved since the look before. */
export function steadyWait(node: Node): ExecutorWait | null {
  const [now, before] = [node.backend!.executor?.memory, node.earlier?.executor?.memory];
  // What a stopped process waited for may have arrived long ago.
  if (!now?.wait || !before?.wait || node.wait || node.activity === 'stopped' || !inSameStatement(node))
    return null;
  return now.progress === before.progress &&
    now.wait.kind === before.wait.kind &&
    subjectOf(now.wait) === subjectOf(before.wait)
    ? now.wait
    : null;
}

function subjectOf(wait: ExecutorWait): string {
  if (wait.kind === 'share') return `${wait.share} ${wait.role}`;
  if (wait.kind === 'dispatch') return String(wait.executors.length);
  return 'motion' in wait ? `${wait.interconnect} ${wait.motion}` : '';
}

/** Idle through both looks, with nothing else to show for it: commit-time work is reported as idle too. */
export function isAtRest(scene: Scene, node: Node): boolean {
  const { backend, earlier } = node;
  const unchanged =
    earlier !== undefined && isIdle(earlier) && earlier.stateChangedAt === backend!.stateChangedAt;
  const awaitsCommand = (backend!.waitEvent?.type ?? 'Client') === 'Client';
  return (
    isIdle(backend!) &&
    unchanged &&
    awaitsCommand &&
    node.activity !== 'stopped' &&
    !scene.usedProcessor(node)
  );
}

export function unseenSegment(scene: Scene, waiter: Node, segment: number): Node {
  return scene.thing(
    scene.segment(waiter.instance, segment) ?? waiter.instance,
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
  scene: Scene,
  waiter: Node,
  {
    segment,
    key,
    label,
    state,
    advice,
  }: { segment: number; key: string; label: string; state: string; advice: string },
): Node {
  const instance = scene.segment(waiter.instance, segment) ?? waiter.instance;
  const fields = { label: `${label} on ${segmentName(segment)}`, gone: true, explanation: { state, advice } };
  return scene.thing(instance, 'unknown', `gone/${waiter.backend!.session}/${key}`, fields);
}

/** The process at the far end of a connection: 'unseen' with its segment, or 'absent' from both looks. */
export function findPeer(scene: Scene, waiter: Node, { segment, pid }: Peer): Node | 'unseen' | 'absent' {
  const instance = scene.segment(waiter.instance, segment);
  if (!instance || instance.source === 'none') return 'unseen';
  const node = scene.process(instance, pid);
  if (node && (node.backend!.session ?? waiter.backend!.session) === waiter.backend!.session) return node;
  return scene.earlier(instance)?.backends.every((backend) => backend.pid !== pid) ? 'absent' : 'unseen';
}
