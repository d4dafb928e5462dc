import { rulesOf } from '../engines/engines.js';
import { rulesAmong } from '../engines/wait-kinds.js';
import { applicationOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import type { Node } from '../graph/node.js';
import { WaitGraph } from '../graph/wait-graph.js';
import { firstMeasures, type Measure } from '../text/measures.js';
import { selfDeadlocksIn } from './same-client.js';

const ROOTS_READ = 3;
const CAUSES_SHOWN = 2;

/** Why those who wait want what they do, where their statements do not show it, and why a root takes so long. */
export function causeOf({ kind, cycle, roots, blocked }: FindingGraph): string | null {
  const waiters = kind === 'deadlock' ? cycle : blocked;
  const causes = [
    ...rulesAmong(waiters)
      .flatMap((rule) => rule.causes?.(waiters) ?? [])
      .slice(0, CAUSES_SHOWN),
    ...roots.slice(0, ROOTS_READ).flatMap(({ slowness }) => slowness?.cause ?? []),
  ];
  return causes.join(' ') || null;
}

/** What to change so that it does not come back. */
export function preventionOf(graph: WaitGraph, finding: FindingGraph): Measure[] {
  const { kind, roots, blocked, suspects } = finding;
  if (kind === 'deadlock') {
    for (const rule of rulesAmong(roots)) {
      const measures = rule.preventDeadlock?.(finding, graph) ?? [];
      if (measures.length > 0) return firstMeasures(measures);
    }
    return [];
  }
  const gone = roots.find((root) => root.gone)?.explanation?.advice;
  if (gone) return [{ text: gone }];
  const accused = roots
    .slice(0, ROOTS_READ)
    .filter(
      (root) =>
        !suspects.includes(root) &&
        !(root.kind === 'prepared' && rulesOf(root.instance).commands.preparedAdvice(root)),
    );
  return firstMeasures([
    ...accused.flatMap((root) => root.slowness?.measure ?? []),
    ...selfDeadlocksIn(finding).map(({ root }) => ({
      text: `If one program is on both sides, have ${programNameOf(root)} use one connection for this work, or commit on the first before it uses the second`,
    })),
    ...rulesAmong(blocked).flatMap((rule) => rule.preventWait?.(finding, graph) ?? []),
    ...accused.flatMap((root) => rulesOf(root.instance).preventRoot(root, finding)),
  ]);
}

const programNameOf = (node: Node): string => applicationOf(node) || `the program of ${node.label}`;
