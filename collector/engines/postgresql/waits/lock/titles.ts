import type { Instance } from '../../../../../agent/observation/types.js';
import { statementWait } from '../../../../graph/node.js';
import { hasSameWaitEvent, type WaitGraph } from '../../../../graph/wait-graph.js';
import { listOf } from '../../../../text/words.js';

/** Process titles say who waits for a lock, but not for whose. */
export function addTitleWaits(graph: WaitGraph, instance: Instance): void {
  if (instance.source !== 'titles') return;
  const processes = graph.processesOf(instance);
  const waiters = processes.filter((node) => node.backend.waitEvent && hasSameWaitEvent(node));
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
