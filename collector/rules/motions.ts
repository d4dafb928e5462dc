import { remember } from '../../agent/collections.js';
import type { ExecutorWait, Peer, ReceiveWait, SendWait } from '../../agent/observation.js';
import { DIRECT_TARGETS, statementWait, type Node } from '../graph.js';
import { segmentName, sessionKey, type Scene } from '../scene.js';
import { count, listOf } from '../words.js';
import { findPeer, gonePeer, isAtRest, steadyWait, unseenSegment } from './peers.js';

const VERBS = { gather: 'send', broadcast: 'broadcast', redistribute: 'redistribute' };
const ORPHAN_ADVICE = 'Run the query again; if it recurs, check the interconnect network for lost packets';

/** Receivers wait for senders, and senders for receivers that do not consume. */
export function addMotionWaits(scene: Scene): void {
  const motions = new Motions(scene);
  for (const node of scene.processes) {
    const wait = steadyWait(node);
    if (wait?.kind === 'receive') motions.addReceive(node, wait);
    if (wait?.kind === 'send') motions.addSend(node, wait);
  }
}

class Motions {
  private readonly groups = new Map<string, Node>();
  private readonly backlogs = new Map<Node, Set<string>>();

  constructor(private readonly scene: Scene) {}

  addReceive(node: Node, wait: ReceiveWait): void {
    const senders = wait.senders.map((peer) => this.peerNode(node, peer, wait, 'sender'));
    const isHeldUp = (peer: Peer): boolean => {
      const sender = findPeer(this.scene, node, peer);
      return typeof sender !== 'string' && sender.backend!.executor?.memory?.wait?.kind === 'send';
    };
    const crowding = node.backend!.executor!.memory!.backlog.filter(
      (queue) =>
        queue.interconnect === wait.interconnect &&
        queue.motion !== wait.motion &&
        queue.senders.some(isHeldUp),
    );
    const names = crowding.map(({ motion }) => `motion ${motion}`);
    node.wait = statementWait(node, {
      kind: 'motion-receive',
      needs: 'any',
      on: this.targets(node, 'any', senders, `senders of motion ${wait.motion}`),
      what: `motion ${wait.motion}${wait.merging ? ', to merge in order' : ''}`,
      detail:
        names.length > 0
          ? `while ${listOf(names)} ${names.length > 1 ? 'have' : 'has'} filled its queue`
          : undefined,
    });
  }

  addSend(node: Node, wait: SendWait): void {
    const receivers = wait.receivers.map((peer) => this.receiverNode(node, peer, wait));
    const known = receivers.filter((receiver) => receiver !== null);
    if (known.length === 0 || (wait.needs === 'any' && known.length < receivers.length)) return;
    const verb = VERBS[node.backend!.executor!.memory!.plan?.motions[wait.motion] ?? 'gather'];
    const unacknowledged = wait.receivers
      .filter((peer) => peer.unacknowledged)
      .map((peer) => segmentName(peer.segment));
    node.wait = statementWait(node, {
      kind: 'motion-send',
      needs: wait.needs,
      on: this.targets(node, wait.needs, known, `receivers of motion ${wait.motion}`),
      what: wait.endOfStream
        ? `the end of its stream on motion ${wait.motion} to be taken`
        : `room to ${verb} on motion ${wait.motion}`,
      detail: known.every(({ gone }) => gone)
        ? undefined
        : unacknowledged.length > 0
          ? `as packets to ${listOf(unacknowledged)} go unacknowledged`
          : `as ${known.length > 1 ? `${count(known.length, 'receiver')} are` : 'the receiver is'} not consuming`,
    });
  }

  /** Null if the receiver has consumed everything: its acknowledgement is on the way, so this is no wait. */
  private receiverNode(sender: Node, peer: SendWait['receivers'][number], wait: SendWait): Node | null {
    const receiver = this.peerNode(sender, peer, wait, 'receiver');
    if (receiver.kind !== 'backend' || receiver.activity === 'stopped') return receiver;
    const memory = receiver.backend!.executor?.memory;
    // Until its interconnect is set up, a receiver acknowledges nothing.
    if (memory && !memory.interconnects.includes(wait.interconnect)) return receiver;
    if (peer.unacknowledged) {
      return this.scene.thing(receiver.instance, 'unknown', 'network', {
        label: `the network to ${segmentName(peer.segment)}`,
        explanation: {
          state: 'leaves interconnect packets unacknowledged',
          advice: 'Check the network, firewall and MTU on the way there, and that the host is alive',
        },
      });
    }
    const unread = remember(this.backlogs, receiver, () => {
      const queues = memory?.backlog ?? [];
      return new Set(
        queues.flatMap((queue) =>
          queue.senders.map(({ segment, pid }) => `${queue.interconnect} ${segment} ${pid}`),
        ),
      );
    });
    return !memory || unread.has(`${wait.interconnect} ${sender.instance.segment} ${sender.backend!.pid}`)
      ? receiver
      : null;
  }

  private peerNode(
    waiter: Node,
    peer: Peer,
    wait: ReceiveWait | SendWait,
    role: 'sender' | 'receiver',
  ): Node {
    const found = findPeer(this.scene, waiter, peer);
    if (found === 'unseen') return unseenSegment(this.scene, waiter, peer.segment);
    if (found !== 'absent' && !this.hasLeft(found, wait.interconnect)) return found;
    return gonePeer(this.scene, waiter, {
      segment: peer.segment,
      key: `${role}/${peer.pid}`,
      label: `the ${role} of motion ${wait.motion}`,
      state: role === 'sender' ? 'left without ending its stream' : 'left without a stop message',
      advice: ORPHAN_ADVICE,
    });
  }

  private hasLeft(peer: Node, interconnect: number): boolean {
    const looks = [peer.backend, peer.earlier].map((backend) => backend?.executor?.memory);
    if (peer.activity === 'stopped' || looks.some((memory) => memory?.interconnects.includes(interconnect)))
      return false;
    // Not having the interconnect can also mean not having set it up yet, but these waits come only after it.
    const isWindingUp = (wait: ExecutorWait | null | undefined): boolean =>
      (wait?.kind === 'dispatch' && !wait.sending) || (wait?.kind === 'share' && wait.role === 'producer');
    if (looks.every((memory) => isWindingUp(memory?.wait))) return true;
    // A coordinator backend that idles in a transaction may have a cursor open, unless its memory says no.
    const mayKeepCursor = !peer.owner && !looks[0] && peer.activity !== 'idle';
    return !mayKeepCursor && isAtRest(this.scene, peer);
  }

  /** Processes of one slice mostly wait for the same peers, and share one group. */
  private targets(waiter: Node, needs: 'all' | 'any', peers: Node[], label: string): Node[] {
    if (peers.length <= DIRECT_TARGETS) return peers;
    const key = `${sessionKey(waiter)} ${needs} ${peers.map((peer) => peer.id).join(' ')}`;
    return [
      remember(this.groups, key, () =>
        this.scene.group(waiter.instance, `motion/${waiter.backend!.pid}`, label, needs, () => peers),
      ),
    ];
  }
}
