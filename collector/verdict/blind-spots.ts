import { groupBy } from '../../agent/collections.js';
import type { BlindSpot } from '../../agent/observation/types.js';
import { isGroup, type Node } from '../graph/node.js';
import { stuckNodes } from '../graph/reduce.js';
import { segmentName, type WaitGraph } from '../graph/wait-graph.js';
import { everyEdge, type FindingGraph } from '../graph/findings.js';
import { listOf } from '../text/words.js';

/** What the agents and the rules could not see. One that many segments share is listed once. */
export function blindSpotsOf(
  graph: WaitGraph,
  waiters: Node[],
  findings: FindingGraph[],
  hasLookedBefore: boolean,
): BlindSpot[] {
  const spots = [
    ...graph.now.instances.flatMap((instance) => instance.blindSpots.map((spot) => ({ ...spot, instance }))),
    ...graph.blindSpots,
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
  const explained = new Set(
    findings
      .filter(({ kind }) => kind === 'deadlock')
      .flatMap(({ roots, blocked }) => [...roots, ...blocked]),
  );
  const suspects = [...stuckNodes(waiters, everyEdge)].filter(
    (node) => !isGroup(node) && !explained.has(node),
  );
  if (suspects.length > 0) {
    spots.push({
      instance: suspects[0]!.instance,
      what: `${listOf(suspects.map(({ label }) => label))} may be deadlocked through a lock queue whose order could not be confirmed`,
      fix: 'cancel the youngest of their statements if they stay this way',
    });
  }
  return [...groupBy(spots, ({ what, fix }) => what + fix).values()].map((same) => {
    const { what, fix, minor } = same[0]!;
    const names = same.map(({ instance: { server, segment } }) =>
      segment === null || segment < 0
        ? server
        : same.length > 1
          ? segmentName(segment)
          : `${segmentName(segment)} (${server})`,
    );
    return { what: `${listOf(names)}: ${what}`, fix, ...(minor && { minor }) };
  });
}
