import { firstWords } from '../engines/wait-kinds.js';
import type { FindingGraph } from '../graph/findings.js';

/** How to keep it from happening again, where the cause is the plan or the like. */
export function preventionOf(finding: FindingGraph): string | null {
  const advice =
    finding.kind === 'deadlock'
      ? firstWords(finding.roots, (rule) => rule.prevention?.(finding))
      : finding.roots.find(({ gone }) => gone)?.explanation?.advice;
  return advice ? `${advice}.` : null;
}
