import { addTo, Memo, remember } from '../../../../agent/collections.js';
import type { PeerListKey, SendWait } from '../../../../agent/observation/types.js';
import { sameWait, statementWait, type Node, type Process, type Wait } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { count, listOf } from '../../../text/words.js';
import type { WaitRule } from '../../wait-rule.js';
import { EITHER_END_OF_A_MOTION, grouped, mayYetHear, motionPeer } from '../motions.js';
import { explainNetworks } from '../network.js';
import { addNetworkWait, silentReceivers } from '../packet-loss.js';
import { peersIn, processAt, showing, steadyWait } from '../peers.js';
import { greenplumSessions, segmentName } from '../sessions.js';

const VERBS = { gather: 'send', broadcast: 'broadcast', redistribute: 'redistribute' };
/** In place of a backlog: these are waited for by any sender. */
const BY_ALL = null;

/** Receivers that have not consumed the data of the same senders. */
interface Receivers {
  senders: Set<Node | undefined> | typeof BY_ALL;
  nodes: Node[];
}

/** A sender waits for receivers that do not consume. */
function addSendWaits(graph: WaitGraph): void {
  for (const session of greenplumSessions(graph)) {
    let known: Sends | undefined;
    for (const node of showing(session, 'set-up')) addNetworkWait(graph, node);
    showing(session, 'send').forEach((node) => {
      addNetworkWait(graph, node);
      const wait = steadyWait(node, 'send');
      if (wait) (known ??= new Sends(graph)).addSend(node, wait);
    });
  }
}

/** One session's sends. The processes of a slice mostly wait for the same peers, so each list is worked out once. */
class Sends {
  private readonly receivers = new Memo<Receivers[]>();
  private readonly targets = new Memo<Node[]>();
  private readonly waits = new Memo<Wait>();
  private readonly members = new Map<PeerListKey, Set<Node | undefined>>();

  constructor(private readonly graph: WaitGraph) {}

  addSend(node: Process, wait: SendWait): void {
    const all = this.receivers.of(
      [wait.interconnect, wait.motion, wait.receivers, wait.unacknowledged, mayYetHear(wait)],
      () => this.receiversByBacklog(node, wait),
    );
    // A receiver that has consumed all that this sender sent has its acknowledgement on the way, so that is no wait.
    const awaited = all.filter(({ senders }) => senders === BY_ALL || senders.has(node));
    if (awaited.length === 0 || (wait.needs === 'any' && awaited.length < all.length)) return;
    const verb = VERBS[node.backend.executor?.memory?.plan?.motions[wait.motion] ?? 'gather'];
    const shared = this.waits.of([wait.needs, wait.endOfStream, verb, ...awaited], () => {
      const known = awaited.flatMap(({ nodes }) => nodes);
      const label = `receivers of motion ${wait.motion}`;
      return statementWait(node, {
        kind: 'motion-send',
        needs: wait.needs,
        on: this.targets.of([wait.needs, ...awaited], () =>
          grouped(this.graph, node, wait.needs, known, label),
        ),
        what: wait.endOfStream
          ? `the end of its stream on motion ${wait.motion} to be taken`
          : `room to ${verb} on motion ${wait.motion}`,
        phrase: wait.endOfStream ? undefined : `to ${verb} on motion ${wait.motion}`,
        detail: this.whyBlocked(wait, known),
      });
    });
    node.wait = sameWait(node, shared);
    // A packet that is still on its way may be all that some receiver needs.
    if (wait.unacknowledged !== '' && silentReceivers(this.graph, node, wait).length > 0)
      node.wait.passing = true;
  }

  private whyBlocked(wait: SendWait, receivers: Node[]): string | undefined {
    if (receivers.every(({ gone, isFaulty }) => gone ?? isFaulty)) return undefined;
    // Over TCP, packets are on their way in any look.
    const silent = peersIn(
      this.graph,
      wait.link?.protocol === 'tcp' && !wait.link.isLosing ? '' : wait.unacknowledged,
    ).map((peer) => segmentName(peer.segment));
    if (silent.length > 0) return `as packets to ${listOf(silent)} go unacknowledged`;
    return `as ${receivers.length > 1 ? `${count(receivers.length, 'receiver')} are` : 'the receiver is'} not consuming`;
  }

  private membersOf(list: PeerListKey, { instance }: Process): Set<Node | undefined> {
    const processes = (): (Node | undefined)[] =>
      peersIn(this.graph, list).map((peer) => processAt(this.graph, instance, peer));
    return remember(this.members, list, () => new Set(processes()));
  }

  /** The receivers, by the list of senders whose data they have not consumed. */
  private receiversByBacklog(sender: Process, wait: SendWait): Receivers[] {
    const isOfMotion = ({ interconnect, motion }: Pick<SendWait, 'interconnect' | 'motion'>): boolean =>
      interconnect === wait.interconnect && motion === wait.motion;
    const receivers = new Map<PeerListKey | typeof BY_ALL, Node[]>();
    peersIn(this.graph, wait.receivers).forEach((peer) => {
      const receiver = motionPeer(this.graph, sender, peer, wait, 'receiver');
      const memory = receiver.backend?.executor?.memory;
      // Until its interconnect is set up, a receiver acknowledges nothing.
      const cannotAnswer =
        !receiver.backend ||
        receiver.activity === 'stopped' ||
        memory?.interconnects.includes(wait.interconnect) === false;
      if (cannotAnswer) addTo(receivers, BY_ALL, receiver);
      else addTo(receivers, memory ? (memory.backlog.find(isOfMotion)?.senders ?? '') : BY_ALL, receiver);
    });
    return [...receivers].map(([backlog, nodes]) => ({
      senders: backlog === BY_ALL ? BY_ALL : this.membersOf(backlog, sender),
      nodes,
    }));
  }
}

export const MOTION_SEND: WaitRule = {
  ...EITHER_END_OF_A_MOTION,
  find: { own: addSendWaits, onward: explainNetworks },
  // A blocked sender keeps asking, and a receiver that has left answers with a stop.
  recovery: 'recovers from one lost stop message within seconds, but not if they keep being lost',
};
