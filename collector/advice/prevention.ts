import { rulesAmong } from '../engines/wait-kinds.js';
import type { FindingGraph } from '../graph/findings.js';

/** How to keep it from happening again, where the cause is the plan or the like. */
export function preventionOf(finding: FindingGraph): string | null {
  const advice =
    finding.kind === 'deadlock'
      ? rulesAmong(finding.roots)
          .map((rule) => rule.prevention(finding))
          .find(Boolean)
      : finding.roots.find(({ gone }) => gone)?.explanation?.advice;
  return advice ? `${advice}.` : null;
}
