import { groupBy } from '../../../../agent/collections.js';
import type { Instance } from '../../../../agent/observation/types.js';
import { CHECK_STORAGE, fullLabel, predicateOf } from '../../../graph/describe.js';
import { commandFor, stepToResume } from '../../../advice/steps.js';
import { isClientSession, statementWait, targetsOf, type Node } from '../../../graph/node.js';
import { hasSameWaitEvent, type WaitGraph } from '../../../graph/wait-graph.js';
import { listOf } from '../../../text/words.js';
import { eventName, eventRuleOf, isFrozen, neverWoke, unknownTarget } from '../../../graph/lasting.js';

/** Process titles say who waits for a lock, but not for whose. */
export function addTitleWaits(graph: WaitGraph, instance: Instance): void {
  if (instance.source !== 'titles') return;
  const processes = graph.processesOf(instance);
  const waiters = processes.filter((node) => node.backend!.waitEvent && hasSameWaitEvent(node));
  if (waiters.length === 0) return;
  const idle = processes.filter((node) => node.activity === 'idle in transaction').map((node) => node.label);
  const holder = graph.thing(instance, 'unknown', 'holder', {
    label: 'a lock holder',
    explanation: {
      state: 'cannot be named from process titles',
      advice: `Get a connection to see who it is${idle.length > 0 ? `. Idle in a transaction, which proves nothing: ${listOf(idle)}` : ''}`,
    },
  });
  for (const node of waiters)
    node.wait = statementWait(node, { kind: 'lock', on: [holder], what: 'a lock', evidence: 'inferred' });
}

/** Waits whose rule found no target, or that have no rule. Neither must pass for "nothing is stuck". */
export function addUnknownWaits(graph: WaitGraph): void {
  const leaders = new Set(graph.processes.map((node) => node.owner));
  const left = graph.withEvents.filter((node) => {
    const { session, state, waitEvent } = node.backend!;
    if (session !== null || node.activity !== 'waiting' || waitEvent!.type === 'Lock' || node.wait)
      return false;
    // Seen waiting, but for a moment only.
    const isMoving = !hasSameWaitEvent(node) || (node.backend!.process && !neverWoke(node));
    if (isMoving) node.activity = 'working';
    // The others of a parallel query say what it does, and background workers wait for work in ways of their own.
    const isPartOfQuery = eventRuleOf(node) && (node.owner || leaders.has(node));
    return !isMoving && !isPartOfQuery && ((state === 'active' && isClientSession(node)) || node.contended);
  });
  // Without the kernel's word, a holder that shows a known event twice may just be busy, and stays the root.
  const isProven = (node: Node): boolean =>
    neverWoke(node) || (node.contended !== undefined && (eventRuleOf(node)?.by ?? 'far end') === 'far end');
  for (const node of left.filter(isProven)) {
    const advice = `Look ${eventName(node)} up in the manual of PostgreSQL or of the extension that reports it`;
    node.wait = statementWait(node, {
      kind: 'unknown',
      what: eventName(node),
      on: [unknownTarget(graph, node, `whatever ends ${eventName(node)}`, 'is unknown', advice)],
      evidence: neverWoke(node) ? 'observed' : 'inferred',
    });
  }
  // These two show in every look at a busy server.
  const doubtful = left.filter(
    (node) => !node.wait && !/^(Client|LWLock|Buffer)$/.test(node.backend!.waitEvent!.type),
  );
  for (const nodes of groupBy(doubtful, (node) => `${node.instance.server} ${eventName(node)}`).values()) {
    graph.blindSpots.push({
      instance: nodes[0]!.instance,
      what: `${listOf(nodes.map((node) => node.label))} waited on ${eventName(nodes[0]!)} in both looks, and SQL alone cannot tell whether that moves`,
      fix: "run waitgraph on the server's host",
      // A vendor's own events, such as a read from its storage, show in every look at a healthy query.
      ...(!eventRuleOf(nodes[0]!) && { minor: true }),
    });
  }
}

/** Nothing waits for it inside the server, so it makes no finding; but its own client hangs. */
export function reportFrozenProcesses(graph: WaitGraph): void {
  const frozen = graph.processes.filter(isFrozen);
  const awaited = new Set(frozen.length > 0 ? [...graph.nodes.values()].flatMap(targetsOf) : []);
  for (const node of frozen.filter(
    (other) => !awaited.has(other) && other.backend!.hold?.leftMillis !== null,
  )) {
    graph.blindSpots.push({
      instance: node.instance,
      what: `${fullLabel(node)} ${predicateOf(node)}, though no other process waits for it`,
      fix:
        node.activity === 'stopped' ? `resume it: ${commandFor([stepToResume(node)]).text}` : CHECK_STORAGE,
      // A checkpointer's long fsync is routine.
      ...(node.activity === 'in I/O' && !isClientSession(node) && { minor: true }),
    });
  }
}
