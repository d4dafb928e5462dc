import { groupBy, remember } from '../../../agent/collections.js';
import type { ExecutorWait, Peer, PeerListKey, ReceiveWait, SendWait } from '../../../agent/observation/types.js';
import { DIRECT_TARGETS, statementWait, type Node } from '../../graph/node.js';
import { segmentName, type WaitGraph } from '../../graph/wait-graph.js';
import { count, listOf } from '../../text/words.js';
import { findPeer, gonePeer, isAtRest, steadyWait, unseenSegment } from './peers.js';

const VERBS = { gather: 'send', broadcast: 'broadcast', redistribute: 'redistribute' };
const ORPHAN_ADVICE = 'Run the query again; if it recurs, check the interconnect network for lost packets';
/** In place of a backlog: these are waited for by any sender. */
const BY_ALL = null;

/** Receivers wait for senders, and senders for receivers that do not consume. */
export function addMotionWaits(graph: WaitGraph): void {
  for (const session of graph.sessions.values()) {
    let motions: Motions | undefined;
    for (const node of session) {
      const wait = steadyWait(node);
      if (wait?.kind === 'receive') (motions ??= new Motions(graph)).addReceive(node, wait);
      if (wait?.kind === 'send') (motions ??= new Motions(graph)).addSend(node, wait);
    }
  }
}

const peerKey = ({ segment, pid }: Peer): string => `${segment}:${pid}`;

/** One session's motions. The processes of a slice mostly wait for the same peers, so each list is worked out once. */
class Motions {
  private readonly senders = new Map<string, Node[]>();
  private readonly heldUp = new Map<PeerListKey, boolean>();
  private readonly receivers = new Map<string, Map<PeerListKey | typeof BY_ALL, Node[]>>();
  private readonly sendTargets = new Map<string, { on: Node[]; detail: string | undefined }>();
  private readonly members = new Map<PeerListKey, Set<string>>();

  constructor(private readonly graph: WaitGraph) {}

  addReceive(node: Node, wait: ReceiveWait): void {
    const on = remember(this.senders, `${wait.interconnect} ${wait.motion} ${wait.senders}`, () => {
      const senders = this.graph.peers(wait.senders).map((peer) => this.peerNode(node, peer, wait, 'sender'));
      return this.targets(node, 'any', senders, `senders of motion ${wait.motion}`);
    });
    if (on.length === 0) return;
    const crowding = node.backend!.executor!.memory!.backlog.filter(
      (queue) =>
        queue.interconnect === wait.interconnect &&
        queue.motion !== wait.motion &&
        this.isAnyHeldUp(node, queue.senders),
    );
    const names = crowding.map(({ motion }) => `motion ${motion}`);
    node.wait = statementWait(node, {
      kind: 'motion-receive',
      needs: 'any',
      on,
      what: `motion ${wait.motion}${wait.merging ? ', to merge in order' : ''}`,
      detail:
        names.length > 0
          ? `while ${listOf(names)} ${names.length > 1 ? 'have' : 'has'} filled its queue`
          : undefined,
    });
  }

  addSend(node: Node, wait: SendWait): void {
    const key = `${wait.interconnect} ${wait.motion} ${wait.receivers} ${wait.unacknowledged}`;
    const byBacklog = remember(this.receivers, key, () => this.receiversByBacklog(node, wait));
    // A receiver that has consumed all that this sender sent has its acknowledgement on the way, so that is no wait.
    const own = peerKey({ segment: node.instance.segment!, pid: node.backend!.pid });
    const backlogs = [...byBacklog.keys()].filter(
      (backlog) => backlog === BY_ALL || this.membersOf(backlog).has(own),
    );
    if (backlogs.length === 0 || (wait.needs === 'any' && backlogs.length < byBacklog.size)) return;
    const targets = remember(this.sendTargets, `${key} ${wait.needs} ${backlogs.join()}`, () => {
      const known = backlogs.flatMap((backlog) => byBacklog.get(backlog)!);
      return {
        on: this.targets(node, wait.needs, known, `receivers of motion ${wait.motion}`),
        detail: this.whyBlocked(wait, known),
      };
    });
    const verb = VERBS[node.backend!.executor!.memory!.plan?.motions[wait.motion] ?? 'gather'];
    node.wait = statementWait(node, {
      kind: 'motion-send',
      needs: wait.needs,
      what: wait.endOfStream
        ? `the end of its stream on motion ${wait.motion} to be taken`
        : `room to ${verb} on motion ${wait.motion}`,
      ...targets,
    });
  }

  private whyBlocked(wait: SendWait, receivers: Node[]): string | undefined {
    if (receivers.every(({ gone }) => gone)) return undefined;
    const silent = this.graph.peers(wait.unacknowledged).map((peer) => segmentName(peer.segment));
    if (silent.length > 0) return `as packets to ${listOf(silent)} go unacknowledged`;
    return `as ${receivers.length > 1 ? `${count(receivers.length, 'receiver')} are` : 'the receiver is'} not consuming`;
  }

  private isAnyHeldUp(receiver: Node, senders: PeerListKey): boolean {
    return remember(this.heldUp, senders, () =>
      this.graph.peers(senders).some((peer) => {
        const sender = findPeer(this.graph, receiver, peer);
        return typeof sender !== 'string' && sender.backend!.executor?.memory?.wait?.kind === 'send';
      }),
    );
  }

  private membersOf(list: PeerListKey): Set<string> {
    return remember(this.members, list, () => new Set(this.graph.peers(list).map(peerKey)));
  }

  /** The receivers, by the list of senders whose data they have not consumed. */
  private receiversByBacklog(sender: Node, wait: SendWait): Map<PeerListKey | typeof BY_ALL, Node[]> {
    const silent = this.membersOf(wait.unacknowledged);
    const receivers = this.graph.peers(wait.receivers).map((peer): [PeerListKey | typeof BY_ALL, Node] => {
      const receiver = this.peerNode(sender, peer, wait, 'receiver');
      if (receiver.kind !== 'backend' || receiver.activity === 'stopped') return [BY_ALL, receiver];
      const memory = receiver.backend!.executor?.memory;
      // Until its interconnect is set up, a receiver acknowledges nothing.
      if (memory && !memory.interconnects.includes(wait.interconnect)) return [BY_ALL, receiver];
      if (silent.has(peerKey(peer))) return [BY_ALL, this.networkTo(receiver, peer)];
      const queue = memory?.backlog.find(
        ({ interconnect, motion }) => interconnect === wait.interconnect && motion === wait.motion,
      );
      return [memory ? (queue?.senders ?? '') : BY_ALL, receiver];
    });
    return new Map(
      [...groupBy(receivers, ([backlog]) => backlog)].map(([backlog, same]) => [
        backlog,
        same.map(([, node]) => node),
      ]),
    );
  }

  private networkTo(receiver: Node, { segment }: Peer): Node {
    return this.graph.thing(receiver.instance, 'unknown', 'network', {
      label: `the network to ${segmentName(segment)}`,
      explanation: {
        state: 'leaves interconnect packets unacknowledged',
        advice: 'Check the network, firewall and MTU on the way there, and that the host is alive',
      },
    });
  }

  private peerNode(
    waiter: Node,
    peer: Peer,
    wait: ReceiveWait | SendWait,
    role: 'sender' | 'receiver',
  ): Node {
    const found = findPeer(this.graph, waiter, peer);
    if (found === 'unseen') return unseenSegment(this.graph, waiter, peer.segment);
    if (found !== 'absent' && !this.hasLeft(found, wait.interconnect)) return found;
    return gonePeer(this.graph, waiter, {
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
    return !mayKeepCursor && isAtRest(this.graph, peer);
  }

  private targets(waiter: Node, needs: 'all' | 'any', peers: Node[], label: string): Node[] {
    if (peers.length <= DIRECT_TARGETS) return peers;
    return [this.graph.group(waiter.instance, `motion/${waiter.backend!.pid}`, label, needs, () => peers)];
  }
}
