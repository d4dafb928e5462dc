import { groupBy } from '../../../../agent/collections.js';
import type { Backend, ExecutorMemory, ShareWait } from '../../../../agent/observation/types.js';
import { sessionsOf } from '../../../graph/describe.js';
import { statementWait, type Node, type Process } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import type { WaitRule } from '../../wait-rule.js';
import { firstClauses } from '../motions.js';
import { gonePeer, showing, steadyWait } from '../peers.js';
import { greenplumSessions } from '../sessions.js';

export const WITHOUT_SHARED_SCANS =
  'SET gp_cte_sharing = off (and optimizer = off), or put the common table expression in a temporary table';
const AVOID_SHARED_SCAN = `To avoid it, ${WITHOUT_SHARED_SCANS}`;

/** A shared scan joins the processes of one command on one segment; no pid is stored, so slices identify them. */
function addSharedScanWaits(graph: WaitGraph): void {
  for (const session of greenplumSessions(graph)) {
    if (!showing(session, 'share').some((node) => steadyWait(node, 'share'))) continue;
    for (const neighbours of groupBy(session, (node) => node.instance).values()) {
      for (const node of neighbours) {
        const wait = steadyWait(node, 'share');
        if (!wait) continue;
        const others = neighbours.filter((other) => other !== node);
        const on =
          wait.role === 'consumer'
            ? producerFor(graph, node, others, wait)
            : consumersFor(graph, node, others, wait);
        const what =
          wait.role === 'consumer'
            ? `the producer of shared scan ${wait.share}`
            : `the consumers of shared scan ${wait.share}`;
        if (on.length > 0) node.wait = statementWait(node, { kind: 'shared-scan', on, what });
      }
    }
  }
}

/** A coordinator backend counts a new command for each query that a function runs, so the interconnect is asked too. */
function inCommandOf(node: Process, backend: Backend | undefined): boolean {
  const [own, other] = [node.backend.executor!, backend?.executor];
  return (
    other?.command === own.command ||
    (other?.memory?.interconnects.some((id) => own.memory!.interconnects.includes(id)) ?? false)
  );
}

function producerFor(graph: WaitGraph, consumer: Process, others: Process[], { share }: ShareWait): Node[] {
  const slice = consumer.backend.executor!.memory!.plan?.shares[share]?.producer;
  if (slice === undefined) return [];
  const produces = (backend: Backend | undefined): boolean =>
    inCommandOf(consumer, backend) && backend!.executor!.slice === slice;
  const producer = others.filter((other) => produces(other.backend));
  if (producer.length > 0 || others.some((other) => produces(other.earlier))) return producer;
  return missingPeer(
    graph,
    consumer,
    others,
    `the producer of shared scan ${share}`,
    'was squelched or never ran there',
  );
}

function consumersFor(graph: WaitGraph, producer: Process, others: Process[], { share }: ShareWait): Node[] {
  const peers = others.filter((other) => inCommandOf(producer, other.backend));
  const memoryOf = (node: Process): ExecutorMemory | undefined => node.backend.executor?.memory;
  const slices = [producer, ...peers]
    .map((node) => memoryOf(node)?.plan?.shares[share]?.consumers)
    .find(Boolean);
  const hasJoined = (node: Process): boolean => memoryOf(node)?.openShares.includes(share) ?? false;
  const consumers = slices
    ? peers.filter((node) => slices.includes(node.backend.executor!.slice ?? -1))
    : peers.filter(hasJoined);
  // Greenplum 6 first waits for each consumer to join. Until all have, those that did are not what it waits for.
  const isYetToJoin = (node: Process): boolean =>
    producer.instance.engine?.family === 'greenplum6' &&
    !hasJoined(node) &&
    (memoryOf(node)?.interconnects.length !== 0 || node.wait?.kind === 'lock');
  const late = consumers.filter(isYetToJoin);
  const awaited = late.length > 0 ? late : consumers.filter(hasJoined);
  const justLeft = others.some((other) => other.earlier?.executor?.memory?.openShares.includes(share));
  if (awaited.length > 0 || justLeft) return awaited;
  return missingPeer(
    graph,
    producer,
    others,
    `a consumer of shared scan ${share}`,
    'has ended or never ran there',
  );
}

/** Nobody here has the part. It is missing for good only if no neighbour could still turn out to have it. */
function missingPeer(
  graph: WaitGraph,
  waiter: Process,
  others: Process[],
  who: string,
  state: string,
): Node[] {
  const stopped = others.filter((other) => other.activity === 'stopped');
  if (stopped.length > 0) return stopped;
  const unsettled = (other: Process): boolean =>
    !other.earlier || other.activity === 'unseen' || other.backend.executor?.memory?.progress === null;
  if (others.some(unsettled)) return [];
  const segment = waiter.instance.segment!;
  return [gonePeer(graph, waiter, { segment, key: who, label: who, state, advice: AVOID_SHARED_SCAN })];
}

export const SHARED_SCAN: WaitRule = {
  find: { own: addSharedScanWaits },
  endsOn: 'progress',
  seenBy: ['global detector'],
  preventDeadlock: ({ roots }) => (sessionsOf(roots).length > 1 ? [] : [{ text: AVOID_SHARED_SCAN }]),
  describeDeadlock: ({ cycle }, session) =>
    `shared-scan deadlock in the query of ${session.label}: ${firstClauses(cycle)}`,
};
