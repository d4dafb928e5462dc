import { Memo, remember } from '../../../../agent/collections.js';
import type { PeerListKey, ReceiveWait } from '../../../../agent/observation/types.js';
import { sameWait, statementWait, type Node, type Process, type Wait } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { listOf } from '../../../text/words.js';
import type { WaitRule } from '../../wait-rule.js';
import { EITHER_END_OF_A_MOTION, grouped, motionPeer } from '../motions.js';
import { findPeer, peersIn, showing, steadyWait } from '../peers.js';
import { greenplumSessions } from '../sessions.js';

/** A receiver waits for any of its senders. */
function addReceiveWaits(graph: WaitGraph): void {
  for (const session of greenplumSessions(graph)) {
    let known: Receives | undefined;
    showing(session, 'receive').forEach((node) => {
      const wait = steadyWait(node, 'receive');
      if (wait) (known ??= new Receives(graph)).addReceive(node, wait);
    });
  }
}

/** One session's receives. The processes of a slice mostly wait for the same peers, so each list is worked out once. */
class Receives {
  private readonly senders = new Memo<Node[]>();
  private readonly waits = new Memo<Wait>();
  private readonly heldUp = new Map<PeerListKey, boolean>();

  constructor(private readonly graph: WaitGraph) {}

  addReceive(node: Process, wait: ReceiveWait): void {
    const { interconnect, motion, senders, merging } = wait;
    const crowding: number[] = [];
    node.backend.executor?.memory?.backlog.forEach((queue) => {
      const isOther = queue.interconnect === interconnect && queue.motion !== motion;
      if (isOther && this.isAnyHeldUp(node, queue.senders)) crowding.push(queue.motion);
    });
    const shared = this.waits.of([interconnect, motion, senders, merging, ...crowding], () =>
      statementWait(node, {
        kind: 'motion-receive',
        needs: 'any',
        on: this.senders.of([interconnect, motion, senders], () => this.sendersOf(node, wait)),
        what: `motion ${motion}${merging ? ', to merge in order' : ''}`,
        detail: whileCrowdedBy(crowding),
      }),
    );
    if (shared.on.length > 0) node.wait = sameWait(node, shared);
  }

  private sendersOf(node: Process, wait: ReceiveWait): Node[] {
    const senders = peersIn(this.graph, wait.senders).map((peer) =>
      motionPeer(this.graph, node, peer, wait, 'sender'),
    );
    return grouped(this.graph, node, 'any', senders, `senders of motion ${wait.motion}`);
  }

  private isAnyHeldUp(receiver: Process, senders: PeerListKey): boolean {
    return remember(this.heldUp, senders, () =>
      peersIn(this.graph, senders).some((peer) => {
        const sender = findPeer(this.graph, receiver, peer);
        return typeof sender !== 'string' && sender.backend.executor?.memory?.wait?.kind === 'send';
      }),
    );
  }
}

function whileCrowdedBy(motions: number[]): string | undefined {
  if (motions.length === 0) return undefined;
  const names = listOf(motions.map((motion) => `motion ${motion}`));
  return `while ${names} ${motions.length > 1 ? 'have' : 'has'} filled its queue`;
}

export const MOTION_RECEIVE: WaitRule = {
  ...EITHER_END_OF_A_MOTION,
  find: { own: addReceiveWaits },
};
