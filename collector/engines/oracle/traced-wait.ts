/** A wait that Oracle has written down, with the sessions that it is for. */
import { distinct, groupBy } from '../../../agent/collections.js';
import { fullLabel, nameOf, waitClause } from '../../graph/describe.js';
import type { FindingGraph } from '../../graph/findings.js';
import { unknownTarget } from '../../graph/lasting.js';
import { isClientSession, isProcess, waitersAmong, type Node } from '../../graph/node.js';
import { FIRM_MILLIS } from '../../graph/queues.js';
import { reachable } from '../../graph/reduce.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import type { Measure } from '../../text/measures.js';
import { listOf } from '../../text/words.js';
import type { Aftermath, WaitRule } from '../wait-rule.js';
import { meaningOf } from './meanings.js';
import { insteadOfEnding, stateOf, WHOLE_CLUSTER } from './roots.js';
import { isResting, memberOf, nodeOf, wantsLock } from './sessions.js';

const hasLasted = (node: Node): boolean => (memberOf(node)?.waitedMillis ?? 0) >= FIRM_MILLIS;

function addWait(node: Node, on: Node[]): void {
  const { what, object } = meaningOf(node);
  const waitedMillis = memberOf(node)?.waitedMillis ?? null;
  const timing = waitedMillis === null ? 'at least' : 'exact';
  const evidence = 'observed';
  node.wait = {
    kind: 'traced',
    needs: 'all',
    on,
    what,
    object,
    evidence,
    waitedMillis,
    timing,
    signature: what,
  };
}

/** For a session that is held up, where the trace does not say by whom. */
function unnamedBlocker(graph: WaitGraph, node: Node): Node {
  if (memberOf(node)?.isCut)
    return unknownTarget(
      graph,
      node,
      'the rest of the chain',
      'is missing from the trace',
      'Give the whole trace',
    );
  const event = `'${node.backend?.waitEvent?.name}'`;
  const advice = wantsLock(node)
    ? `Find the holder in GV$SESSION and GV$LOCK. ${WHOLE_CLUSTER}`
    : `Look in the alert log for what holds up ${event}`;
  return unknownTarget(graph, node, `whatever ends ${event}`, 'is not named in the trace', advice);
}

function addTracedWaits(graph: WaitGraph): void {
  if (graph.now.instances[0]?.engine?.family !== 'oracle') return;
  const members = graph.now.instances.flatMap((instance) =>
    (instance.trace?.members ?? []).map((member) => [member.key, nodeOf(graph, instance, member)] as const),
  );
  const byKey = new Map(members);
  const blockersOf = (node: Node): Node[] => memberOf(node)?.blockers.map((key) => byKey.get(key)!) ?? [];
  // One that waits for work, as the parts of a parallel statement do, matters only as a link in another's chain.
  const heldUp = [...byKey.values()].filter((node) => !isResting(node) && blockersOf(node).length > 0);
  const involved = reachable(heldUp, blockersOf);
  for (const node of byKey.values()) {
    const isStalled = wantsLock(node) || (node.backend?.waitEvent?.type === 'IPC' && hasLasted(node));
    if (involved.has(node) && blockersOf(node).length > 0) addWait(node, blockersOf(node));
    else if (isStalled && (involved.has(node) ? memberOf(node)?.isCut : isClientSession(node)))
      addWait(node, [unnamedBlocker(graph, node)]);
  }
  const waitersOf = waitersAmong(byKey.values());
  const ends = graph.processes.filter(({ wait }) => !wait);
  for (const node of ends)
    node.explanation = { state: stateOf(node), advice: insteadOfEnding(node, waitersOf(node)) ?? '' };
  addLongWaits(
    graph,
    ends.filter((node) => !involved.has(node) && !isResting(node) && hasLasted(node)),
  );
}

/** Oracle has too many events to list, so one that we do not know is neither a finding nor all clear. */
function addLongWaits(graph: WaitGraph, nodes: Node[]): void {
  for (const [event, same] of groupBy(nodes, ({ backend }) => backend?.waitEvent?.name))
    graph.blindSpots.push({
      instance: same[0].instance,
      what: `${listOf(same.map(fullLabel))} had waited on '${event}' for ${FIRM_MILLIS / 1000}s or more, with no blocker named`,
      fix: 'look the event up in V$EVENT_NAME; it is harmless if its class is Idle',
      // Background processes wait for work in ways of their own.
      ...(!same.some((node) => isClientSession(node) || node.backend?.waitEvent?.type !== 'Other') && {
        minor: true,
      }),
    });
}

const isOver = ({ instance }: Node): boolean => instance.trace?.isOver ?? false;

function aftermath({ roots }: FindingGraph): Aftermath | null {
  if (!roots.every(isOver)) return null;
  const victim = roots.find((node) => memberOf(node)?.isVictim);
  const name = victim ? fullLabel(victim) : 'one of them';
  const objects = distinct(roots.flatMap(({ wait }) => wait?.object ?? []));
  const over = objects.length > 0 ? `, over ${listOf(objects, 2)}` : '';
  return {
    summary:
      roots.length > 1
        ? `${listOf(roots.map(nameOf))} waited for each other${over}, until Oracle failed a statement of ${name}`
        : `${nameOf(roots[0]!)} waited for itself${over}, until Oracle failed its statement`,
    ending: `Oracle rolled back one statement of ${name} with ORA-00060, but not its transaction, which keeps its earlier locks until it ends.`,
    advice: `End nobody for this. Have the program ${victim ? `of ${name}` : 'that gets the error'} roll back when it gets ORA-00060${roots.length > 1 ? ', so that the others can go on, and then try again' : ''}`,
  };
}

const isOwnBlocker = (node: Node): boolean => node.wait?.on.includes(node) ?? false;

const OWN_LOCK = {
  cause:
    'A session waits for itself when an autonomous transaction wants what its calling transaction has locked.',
  measure: { text: 'Keep the autonomous transaction off the rows and tables that its caller has changed' },
};

function preventDeadlock({ cycle }: FindingGraph): Measure[] {
  if (cycle.some(isOwnBlocker)) return [OWN_LOCK.measure];
  return cycle
    .map(meaningOf)
    .flatMap(({ prevention, order }) => prevention ?? (order ? { text: order } : []));
}

export const TRACED: WaitRule = {
  find: { traced: addTracedWaits },
  endsOn: 'commit',
  seenBy: [],
  cure: (root) => (isProcess(root) && !root.explanation?.advice ? 'holder' : 'none'),
  causes: (waiters) =>
    distinct(
      waiters.flatMap((node) => (isOwnBlocker(node) ? OWN_LOCK.cause : (meaningOf(node).cause ?? []))),
    ),
  preventDeadlock,
  preventWait: ({ blocked }) => blocked.flatMap((node) => meaningOf(node).prevention ?? []),
  aftermath,
  describeBlocking: ({ roots, blocked }, waiter) =>
    roots.some(isProcess)
      ? null
      : `${nameOf(waiter)} ${waitClause(waiter)}, and the trace does not say who holds it up${blocked.length > 1 ? `; ${blocked.length} sessions wait in all` : ''}`,
};
