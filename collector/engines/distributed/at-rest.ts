import { isIdle } from '../../../agent/observation/types.js';
import type { Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';

/** Idle through both looks, with nothing else to show for it: commit-time work is reported as idle too. */
export function isAtRest(graph: WaitGraph, node: Process): boolean {
  const { backend, earlier } = node;
  const unchanged =
    earlier !== undefined && isIdle(earlier) && earlier.stateChangedAt === backend.stateChangedAt;
  const awaitsCommand = (backend.waitEvent?.type ?? 'Client') === 'Client';
  return (
    isIdle(backend) && unchanged && awaitsCommand && node.activity !== 'stopped' && !graph.usedProcessor(node)
  );
}
