import { groupBy } from '../../agent/collections.js';
import type { BlindSpot } from '../../agent/observation/types.js';
import { commandFor, stepToResume } from '../advice/steps.js';
import { rulesOf } from '../engines/engines.js';
import { CHECK_STORAGE, fullLabel, predicateOf } from '../graph/describe.js';
import { everyEdge, type FindingGraph } from '../graph/findings.js';
import { isClientSession, isFrozen, isGroup, type Node } from '../graph/node.js';
import { stuckNodes } from '../graph/reduce.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { listOf } from '../text/words.js';

/** What the agents and the rules could not see. One that many parts of a cluster share is listed once. */
export function blindSpotsOf(
  graph: WaitGraph,
  waiters: Node[],
  findings: FindingGraph[],
  hasLookedBefore: boolean,
): BlindSpot[] {
  const spots = [
    ...graph.now.instances.flatMap((instance) => instance.blindSpots.map((spot) => ({ ...spot, instance }))),
    ...graph.blindSpots,
    ...frozenProcesses(graph),
  ];
  for (const instance of graph.now.instances) {
    if (hasLookedBefore && instance.source !== 'none' && !graph.earlier(instance)) {
      spots.push({
        instance,
        what: 'seen in only one of the two looks, so its waits are not confirmed',
        fix: 'look again',
      });
    }
  }
  const suspects = waiters.some(({ wait }) => wait?.queue) ? unexplained(waiters, findings) : [];
  if (suspects.length > 0) {
    spots.push({
      instance: suspects[0]!.instance,
      what: `${listOf(suspects.map(({ label }) => label))} may be deadlocked through a lock queue whose order could not be confirmed`,
      fix: 'cancel the youngest of their statements if they stay this way',
    });
  }
  return [...groupBy(spots, ({ what, fix }) => what + fix).values()].map((same) => {
    const { what, fix, minor, lacks } = same[0];
    const names = same.map(({ instance }) => {
      const part = rulesOf(instance).partName(instance);
      return part === null ? instance.server : same.length > 1 ? part : `${part} (${instance.server})`;
    });
    return { what: `${listOf(names)}: ${what}`, fix, ...(minor && { minor }), ...(lacks && { lacks }) };
  });
}

/** Nothing waits for it inside the server, so it makes no finding; but its own client hangs. */
function frozenProcesses(graph: WaitGraph): WaitGraph['blindSpots'] {
  const frozen = graph.processes.filter(isFrozen);
  const awaited = new Set(graph.awaitedAmong(frozen));
  return frozen
    .filter((other) => !awaited.has(other) && other.backend.hold?.leftMillis !== null)
    .map((node) => ({
      instance: node.instance,
      what: `${fullLabel(node)} ${predicateOf(node)}${node.instance.failure ? '' : ', though no other process waits for it'}`,
      fix:
        node.activity === 'stopped' ? `resume it: ${commandFor([stepToResume(node)]).text}` : CHECK_STORAGE,
      // A checkpointer's long fsync is routine.
      ...(node.activity === 'in I/O' && !isClientSession(node) && { minor: true }),
    }));
}

/** Those who can never proceed if the guessed order of each queue is right, and are in no deadlock that was confirmed. */
function unexplained(waiters: Node[], findings: FindingGraph[]): Node[] {
  const explained = new Set(
    findings
      .filter(({ kind }) => kind === 'deadlock')
      .flatMap(({ roots, blocked }) => [...roots, ...blocked]),
  );
  return [...stuckNodes(waiters, everyEdge)].filter((node) => !isGroup(node) && !explained.has(node));
}
