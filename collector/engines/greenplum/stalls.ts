import { statementWait, type Process } from '../../graph/node.js';
import { inSameStatement, type WaitGraph } from '../../graph/wait-graph.js';

/** Without symbols or permission there are no edges, but the kernel still shows that nothing runs. */
export function reportStall(graph: WaitGraph, active: Process[]): void {
  const isStill = (node: Process): boolean =>
    node.activity === 'unseen' &&
    !node.wait &&
    node.backend.process !== undefined &&
    node.earlier?.process !== undefined &&
    inSameStatement(node);
  if (active.length < 2 || !active.every(isStill) || active.every((node) => node.owner)) return;
  const { instance, backend } = active.find((node) => !node.owner)!;
  const cause = graph.thing(instance, 'unknown', `stall/${backend.session}`, {
    label: `what session ${backend.session} waits for`,
    explanation: {
      state: 'cannot be seen',
      advice:
        'Fix the blind spot to learn whether this is a deadlock; without symbols, waitgraph why PID --stacks gives a likely answer',
    },
  });
  for (const node of active) {
    node.wait = statementWait(node, {
      kind: 'unknown',
      on: [cause],
      what: 'something unseen, making no progress',
      evidence: 'inferred',
    });
  }
}
