import { statementWait } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { clientDirection, stalledOn } from '../postgresql/waits/client.js';
import type { WaitRule } from '../wait-rule.js';
import { isAtRest, waitAtRest } from './at-rest.js';

/** The client of a Greenplum executor, or of one of Citus's connections, is the backend that coordinates its session. */
function addUnreadResults(graph: WaitGraph): void {
  for (const node of graph.processes.filter((each) => !each.wait && clientDirection(each))) {
    const stall = node.session && node.owner && stalledOn(node);
    if (stall && node.owner)
      node.wait = statementWait(node, {
        kind: 'coordinator',
        atRest: true,
        on: [node.owner],
        what: `its coordinator backend to ${stall.action}`,
      });
  }
}

/** An executor at rest keeps its locks until the coordinator backend ends the transaction. */
function addKeptLocks(graph: WaitGraph): void {
  for (const node of graph.processes.filter(({ contended }) => contended))
    if (node.session && node.owner && !node.wait && isAtRest(graph, node))
      node.wait = waitAtRest(node, 'coordinator', node.owner);
}

export const COORDINATOR: WaitRule = {
  find: { own: addUnreadResults, onward: addKeptLocks },
  endsOn: 'progress',
  seenBy: ['global detector'],
};
