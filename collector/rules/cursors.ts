import { isIdle } from '../../agent/observation.js';
import { ageOf } from '../advice/describe.js';
import { targetsOf, type Node, type WaitKind } from '../graph.js';
import { reachable } from '../reduce.js';
import { isFrozen } from './lasting.js';

const WITHIN_A_QUERY: WaitKind[] = ['motion-send', 'motion-receive', 'shared-scan'];

/** The executors of an open cursor, which only a FETCH waits for. */
export function servesAnotherStatement(executorNode: Node, coordinatorNode: Node): boolean {
  const [executor, coordinator] = [executorNode.backend!, coordinatorNode.backend!];
  if (isIdle(executor) || !executor.query || executor.query === coordinator.query) return false;
  // By ages, since the two hosts' clocks may differ.
  const isEarlier =
    (ageOf(executorNode, executor.queryStartedAt) ?? 0) >
    (ageOf(coordinatorNode, coordinator.queryStartedAt) ?? Infinity);
  return isEarlier && !/^\s*(fetch|move)\b/i.test(coordinator.query ?? '');
}

/** An executor that has run ahead of its cursor, as it should, and waits for the next FETCH. */
export function isParked(node: Node): boolean {
  const { owner, wait } = node;
  if (!owner || !wait || !WITHIN_A_QUERY.includes(wait.kind) || wait.on.some(isFrozen)) return false;
  return isIdle(owner.backend!) || servesAnotherStatement(node, owner);
}

/** Leaves out the open cursors that nobody waits for. */
export function withoutParkedCursors(nodes: Node[]): Node[] {
  const waiters = nodes.filter((node) => node.backend && node.wait);
  const wanting = waiters.filter((node) => !isParked(node));
  if (wanting.length === waiters.length) return nodes;
  const needed = reachable(wanting, targetsOf);
  return nodes.filter((node) => needed.has(node));
}
