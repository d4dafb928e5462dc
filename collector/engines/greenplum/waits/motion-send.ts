import { groupBy, remember } from '../../../../agent/collections.js';
import type { Peer, PeerListKey, SendWait } from '../../../../agent/observation/types.js';
import { isProcess, statementWait, type Node, type Process } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { count, listOf } from '../../../text/words.js';
import type { WaitRule } from '../../wait-rule.js';
import { EITHER_END_OF_A_MOTION, grouped, motionPeer } from '../motions.js';
import { peersIn, steadyWait } from '../peers.js';
import { greenplumSessions, segmentName } from '../sessions.js';

const VERBS = { gather: 'send', broadcast: 'broadcast', redistribute: 'redistribute' };
/** In place of a backlog: these are waited for by any sender. */
const BY_ALL = null;

const peerKey = ({ segment, pid }: Peer): string => `${segment}:${pid}`;

/** A sender waits for receivers that do not consume. */
function addSendWaits(graph: WaitGraph): void {
  for (const session of greenplumSessions(graph)) {
    let known: Sends | undefined;
    for (const node of session) {
      const wait = steadyWait(node);
      if (wait?.kind === 'send') (known ??= new Sends(graph)).addSend(node, wait);
    }
  }
}

/** One session's sends. The processes of a slice mostly wait for the same peers, so each list is worked out once. */
class Sends {
  private readonly receivers = new Map<string, Map<PeerListKey | typeof BY_ALL, Node[]>>();
  private readonly sendTargets = new Map<string, { on: Node[]; detail: string | undefined }>();
  private readonly members = new Map<PeerListKey, Set<string>>();

  constructor(private readonly graph: WaitGraph) {}

  addSend(node: Process, wait: SendWait): void {
    const key = `${wait.interconnect} ${wait.motion} ${wait.receivers} ${wait.unacknowledged}`;
    const byBacklog = remember(this.receivers, key, () => this.receiversByBacklog(node, wait));
    // A receiver that has consumed all that this sender sent has its acknowledgement on the way, so that is no wait.
    const own = peerKey({ segment: node.instance.segment!, pid: node.backend.pid });
    const backlogs = [...byBacklog.keys()].filter(
      (backlog) => backlog === BY_ALL || this.membersOf(backlog).has(own),
    );
    if (backlogs.length === 0 || (wait.needs === 'any' && backlogs.length < byBacklog.size)) return;
    const targets = remember(this.sendTargets, `${key} ${wait.needs} ${backlogs.join()}`, () => {
      const known = backlogs.flatMap((backlog) => byBacklog.get(backlog)!);
      return {
        on: grouped(this.graph, node, wait.needs, known, `receivers of motion ${wait.motion}`),
        detail: this.whyBlocked(wait, known),
      };
    });
    const verb = VERBS[node.backend.executor!.memory!.plan?.motions[wait.motion] ?? 'gather'];
    node.wait = statementWait(node, {
      kind: 'motion-send',
      needs: wait.needs,
      what: wait.endOfStream
        ? `the end of its stream on motion ${wait.motion} to be taken`
        : `room to ${verb} on motion ${wait.motion}`,
      phrase: wait.endOfStream ? undefined : `to ${verb} on motion ${wait.motion}`,
      ...targets,
    });
  }

  private whyBlocked(wait: SendWait, receivers: Node[]): string | undefined {
    if (receivers.every(({ gone }) => gone)) return undefined;
    const silent = peersIn(this.graph, wait.unacknowledged).map((peer) => segmentName(peer.segment));
    if (silent.length > 0) return `as packets to ${listOf(silent)} go unacknowledged`;
    return `as ${receivers.length > 1 ? `${count(receivers.length, 'receiver')} are` : 'the receiver is'} not consuming`;
  }

  private membersOf(list: PeerListKey): Set<string> {
    return remember(this.members, list, () => new Set(peersIn(this.graph, list).map(peerKey)));
  }

  /** The receivers, by the list of senders whose data they have not consumed. */
  private receiversByBacklog(sender: Process, wait: SendWait): Map<PeerListKey | typeof BY_ALL, Node[]> {
    const silent = this.membersOf(wait.unacknowledged);
    const receivers = peersIn(this.graph, wait.receivers).map((peer): [PeerListKey | typeof BY_ALL, Node] => {
      const receiver = motionPeer(this.graph, sender, peer, wait, 'receiver');
      if (!isProcess(receiver) || receiver.activity === 'stopped') return [BY_ALL, receiver];
      const memory = receiver.backend.executor?.memory;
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
}

export const MOTION_SEND: WaitRule = {
  ...EITHER_END_OF_A_MOTION,
  find: { own: addSendWaits },
  // A blocked sender keeps asking, and a receiver that has left answers with a stop.
  recovery: 'recovers from one lost stop message within seconds, but not if they keep being lost',
};
