import { queryShower } from '../../collector/text/redact.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { toAscii } from '../rows/text.js';
import { dotReport, mermaidReport } from './diagrams.js';
import { htmlReport } from './html.js';
import { jsonReport } from './json.js';
import { textReport } from './text.js';

export interface ReportOptions {
  format: 'text' | 'json' | 'dot' | 'mermaid' | 'html';
  keepLiterals?: boolean;
  ascii?: boolean;
}

export function report(verdict: LinkedVerdict, { format, keepLiterals, ascii }: ReportOptions): string {
  if (format === 'text') return ascii ? toAscii(textReport(verdict)) : textReport(verdict);
  return { json: jsonReport, dot: dotReport, mermaid: mermaidReport, html: htmlReport }[format](
    verdict,
    queryShower(keepLiterals),
  );
}
