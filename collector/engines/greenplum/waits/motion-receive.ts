import { remember } from '../../../../agent/collections.js';
import type { PeerListKey, ReceiveWait } from '../../../../agent/observation/types.js';
import { statementWait, type Node, type Process, type WaitFields } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { listOf } from '../../../text/words.js';
import type { WaitRule } from '../../wait-rule.js';
import { EITHER_END_OF_A_MOTION, grouped, motionPeer } from '../motions.js';
import { findPeer, peersIn, steadyWait } from '../peers.js';
import { greenplumSessions } from '../sessions.js';

/** A receiver waits for any of its senders. */
function addReceiveWaits(graph: WaitGraph): void {
  for (const session of greenplumSessions(graph)) {
    let known: Receives | undefined;
    for (const node of session) {
      const wait = steadyWait(node);
      if (wait?.kind === 'receive') (known ??= new Receives(graph)).addReceive(node, wait);
    }
  }
}

/** One session's receives. The processes of a slice mostly wait for the same peers, so each list is worked out once. */
class Receives {
  private readonly senders = new Map<string, Node[]>();
  private readonly waits = new Map<string, WaitFields>();
  private readonly heldUp = new Map<PeerListKey, boolean>();

  constructor(private readonly graph: WaitGraph) {}

  addReceive(node: Process, wait: ReceiveWait): void {
    const crowding = (node.backend.executor?.memory?.backlog ?? [])
      .filter(
        (queue) =>
          queue.interconnect === wait.interconnect &&
          queue.motion !== wait.motion &&
          this.isAnyHeldUp(node, queue.senders),
      )
      .map(({ motion }) => motion);
    const key = `${wait.interconnect} ${wait.motion} ${wait.senders}`;
    const fields = remember(this.waits, `${key} ${wait.merging} ${crowding.join()}`, (): WaitFields => ({
      kind: 'motion-receive',
      needs: 'any',
      on: remember(this.senders, key, () => this.sendersOf(node, wait)),
      what: `motion ${wait.motion}${wait.merging ? ', to merge in order' : ''}`,
      detail: whileCrowdedBy(crowding),
    }));
    if (fields.on.length > 0) node.wait = statementWait(node, fields);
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
