import { Recording } from '../../collector/recording/reader.js';
import { assembleReport } from '../../collector/report/assemble.js';
import type { PeriodOptions } from '../../collector/report/period.js';
import { queryShower } from '../../collector/text/redact.js';
import type { Finding, Verdict } from '../../collector/verdict/verdict.js';
import { pictureOf } from '../../tui/reports/html-picture.js';
import { momentSection } from '../../tui/reports/html.js';
import { postMortemHtml } from '../../tui/reports/post-mortem-html.js';
import { postMortemJson } from '../../tui/reports/post-mortem-json.js';
import { postMortemText } from '../../tui/reports/post-mortem-text.js';
import { writeOutput, type OutputOptions } from '../io/output-file.js';

export interface PostMortemOptions extends OutputOptions, PeriodOptions {
  format: 'text' | 'json' | 'html';
  stuckAfter: number;
  keepLiterals?: boolean;
}

export const filesOf = ({ parts }: Recording): { path: string; what: string }[] =>
  parts.map(({ path }) => ({ path, what: 'recording' }));

export const reportFiles = (paths: string[], options: PostMortemOptions): Promise<void> =>
  writeReport(
    paths.map((path) => new Recording(path)),
    options,
  );

/** The page also shows `moment`. */
export function writeReport(
  recordings: Recording[],
  options: PostMortemOptions,
  moment?: Verdict,
): Promise<void> {
  const { format } = options;
  const showQuery = queryShower(options.keepLiterals);
  const draw = format === 'html' ? (finding: Finding) => pictureOf([finding], showQuery) : undefined;
  // An output that cannot be written is refused before the input is read.
  async function* text(): AsyncGenerator<string> {
    const report = await assembleReport(recordings, { ...options, showQuery, draw });
    if (format === 'html') yield postMortemHtml(report, moment && momentSection(moment, showQuery));
    else yield format === 'json' ? postMortemJson(report) : postMortemText(report);
  }
  return writeOutput(text(), options, recordings.flatMap(filesOf));
}
