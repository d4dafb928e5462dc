import { isIdle } from '../../../agent/observation/types.js';
import { ageOf } from '../../graph/describe.js';
import { targetsOf, type Node, type Process, type WaitKind } from '../../graph/node.js';
import { reachable } from '../../graph/reduce.js';
import type { WaitGraph } from '../../graph/wait-graph.js';

const WITHIN_A_QUERY: WaitKind[] = ['motion-send', 'motion-receive', 'shared-scan'];

/** The executors of an open cursor, which only a FETCH waits for. */
export function servesAnotherStatement(executorNode: Process, coordinatorNode: Process): boolean {
  const executor = executorNode.backend;
  const coordinator = coordinatorNode.backend;
  if (isIdle(executor) || !executor.query || executor.query === coordinator.query) return false;
  // By ages, since the two hosts' clocks may differ.
  const isEarlier =
    (ageOf(executorNode, executor.queryStartedAt) ?? 0) >
    (ageOf(coordinatorNode, coordinator.queryStartedAt) ?? Infinity);
  return isEarlier && !/^\s*(fetch|move)\b/i.test(coordinator.query ?? '');
}

/** An executor that has run ahead of its cursor, as it should, and waits for the next FETCH. */
function isParked(node: Process): boolean {
  const { owner, wait } = node;
  if (!owner || !wait || !WITHIN_A_QUERY.includes(wait.kind)) return false;
  return isIdle(owner.backend) || servesAnotherStatement(node, owner);
}

/** Nobody is held up by an open cursor's own waits, unless another wait leads to them. Runs after the rules that find waits. */
export function dropCursorWaits(graph: WaitGraph): void {
  const parked = graph.processes.filter(isParked);
  if (parked.length === 0) return;
  const needed = reachable<Node>(
    graph.processes.filter((node) => node.wait && !isParked(node)),
    targetsOf,
  );
  for (const node of parked.filter((one) => !needed.has(one)))
    Object.assign(node, { wait: null, activity: 'sleeping' });
}
