import { wantedLock } from '../../../../graph/claims.js';
import { isFrozen, statementWait, targetsOf } from '../../../../graph/node.js';
import type { WaitGraph } from '../../../../graph/wait-graph.js';

/** A holder whose own lock wait has not lasted is in a queue that moves. It is not why the others wait. */
export function addMovingQueues(graph: WaitGraph): void {
  for (const node of new Set([...graph.nodes.values()].flatMap(targetsOf))) {
    if (node.wait || !node.backend || isFrozen(node)) continue;
    const lock = wantedLock(node);
    if (!lock && node.backend.waitEvent?.type !== 'Lock') continue;
    const queue = graph.thing(node.instance, 'unknown', 'moving queue', {
      label: 'a lock queue',
      explanation: { state: 'keeps changing hands', advice: 'Wait: no one session is holding it up' },
    });
    node.wait = statementWait(node, {
      kind: 'lock',
      on: [queue],
      what: lock?.object ?? 'a lock',
      passing: true,
      waitedMillis: 0,
      timing: 'at least',
    });
  }
}
