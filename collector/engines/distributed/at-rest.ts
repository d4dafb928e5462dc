import { isIdle } from '../../../agent/observation/types.js';
import { statementWait, type Node, type Process, type Wait, type WaitKind } from '../../graph/node.js';
import { inSameState, type WaitGraph } from '../../graph/wait-graph.js';

/** Idle through both looks, with nothing else to show for it: commit-time work is reported as idle too. */
export function isAtRest(graph: WaitGraph, node: Process): boolean {
  const { backend, earlier } = node;
  const stayedIdle = isIdle(backend) && earlier !== undefined && isIdle(earlier) && inSameState(node);
  const awaitsCommand = (backend.waitEvent?.type ?? 'Client') === 'Client';
  return stayedIdle && awaitsCommand && node.activity !== 'stopped' && !graph.usedProcessor(node);
}

/** A part of a session keeps its locks until that session ends the transaction. */
export function waitAtRest(part: Process, kind: WaitKind, session: Node): Wait {
  const what = 'its session to end the transaction';
  return statementWait(part, { kind, atRest: true, on: [session], what, waitedMillis: null });
}
