import { groupBy } from '../../../../agent/collections.js';
import { fullLabel } from '../../../graph/describe.js';
import { eventName, neverWoke, unknownTarget } from '../../../graph/lasting.js';
import { isClientSession, ownerOf, statementWait, type Node } from '../../../graph/node.js';
import { hasSameWaitEvent, type WaitGraph } from '../../../graph/wait-graph.js';
import { count, listOf } from '../../../text/words.js';
import { postgresRulesOf } from '../../engines.js';
import type { WaitRule } from '../../wait-rule.js';

const leadersIn = ({ processes }: WaitGraph): Set<Node | undefined> =>
  new Set(processes.map(({ owner }) => owner));

/** Waits whose rule found no target, or that have no rule. Neither must pass for "nothing is stuck". */
function addUnknownWaits(graph: WaitGraph): void {
  const left = graph.withEvents.filter((node) => {
    const { state, waitEvent } = node.backend;
    if (!postgresRulesOf(node.instance)?.reportsAllWaits(node)) return false;
    if (node.activity !== 'waiting' || waitEvent.type === 'Lock' || node.wait) return false;
    // Seen waiting, but for a moment only.
    const isMoving = !hasSameWaitEvent(node) || (node.backend.process && !neverWoke(node));
    if (isMoving) node.activity = 'working';
    // The others of a parallel query say what it does, and background workers wait for work in ways of their own.
    const isPartOfQuery = node.event && (node.owner || graph.derive(leadersIn).has(node));
    return !isMoving && !isPartOfQuery && ((state === 'active' && isClientSession(node)) || node.contended);
  });
  // Without the kernel's word, a holder that shows a known event twice may just be busy, and stays the root.
  const isProven = (node: Node): boolean =>
    neverWoke(node) || (node.contended !== undefined && (node.event ?? 'connection') === 'connection');
  for (const node of left.filter(isProven)) {
    const event = eventName(node.backend.waitEvent);
    const advice = `Look ${event} up in the manual of PostgreSQL or of the extension that reports it`;
    node.wait = statementWait(node, {
      kind: 'unknown',
      what: event,
      on: [unknownTarget(graph, node, `whatever ends ${event}`, 'is unknown', advice)],
      evidence: neverWoke(node) ? 'observed' : 'inferred',
    });
  }
  // These two show in every look at a busy server.
  const doubtful = left.filter(
    (node) => !node.wait && !/^(Client|LWLock|Buffer)$/.test(node.backend.waitEvent.type),
  );
  const byEvent = groupBy(doubtful, (node) => `${node.instance.server} ${eventName(node.backend.waitEvent)}`);
  for (const nodes of byEvent.values()) {
    graph.blindSpots.push({
      instance: nodes[0].instance,
      what: `${listOf(nodes.map((node) => node.label))} waited on ${eventName(nodes[0].backend.waitEvent)} in both looks, and SQL alone cannot tell whether that moves`,
      fix: "run waitgraph on the server's host",
      // A vendor's own events, such as a read from its storage, show in every look at a healthy query.
      ...(!nodes[0].event && { minor: true }),
    });
  }
}

export const UNKNOWN: WaitRule = {
  find: { onward: addUnknownWaits },
  endsOn: 'progress',
  seenBy: [],
  // A statement that cannot end is the problem, whatever it waits for.
  cure: () => 'waiters',
  describeBlocking: ({ blocked }, waiter) =>
    waiter.session
      ? `the ${count(blocked.length, 'process')} of the query of ${ownerOf(waiter).label} make no progress, and what they wait for cannot be seen`
      : `${fullLabel(waiter)} waits on ${waiter.wait.what}, and what can end that is unknown`,
};
