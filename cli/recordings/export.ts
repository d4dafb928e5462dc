import { randomUUID } from 'node:crypto';
import { createWriteStream, fstatSync, lstatSync, realpathSync, renameSync, rmSync, statSync } from 'node:fs';
import { pipeline } from 'node:stream/promises';
import { InputError } from '../../agent/errors.js';
import { reasonOf } from '../../collector/recording/parts.js';
import type { Recording } from '../../collector/recording/reader.js';
import { OWNER_ONLY } from '../../collector/recording/writer.js';
import { queryShower } from '../../collector/text/redact.js';
import { reviewOf } from '../../collector/telemetry/review.js';
import { perfettoJson } from '../../collector/telemetry/perfetto.js';
import { recordedSpans } from '../../collector/telemetry/recorded.js';
import { count } from '../../collector/text/words.js';
import { htmlReport } from '../../tui/reports/html.js';
import { warn } from '../io/process.js';
import { printableJson } from '../../tui/rows/printable.js';
import { cursorAt, openRecording } from './replay.js';

export interface ExportOptions {
  format: 'otlp' | 'otlp-json' | 'perfetto' | 'html';
  output?: string;
  overwrite?: boolean;
  at?: string;
  stuckAfter: number;
  keepLiterals?: boolean;
}

export async function exportRecording(path: string, options: ExportOptions): Promise<void> {
  const { format, output, at } = options;
  if (at !== undefined && format !== 'html') throw new InputError('--at applies to --format html only');
  if (output !== undefined && format === 'otlp')
    throw new InputError('--format otlp sends the trace; to write it to a file, use --format otlp-json');
  const recording = openRecording(path);
  if (format === 'otlp') {
    const { sendSpans } = await import('../../collector/telemetry/otlp-export.js');
    const sent = await sendSpans(recordedSpans(recording, options), warn);
    return warn(sent > 0 ? `sent ${count(sent, 'span')}` : 'nothing was sent: the recording has no finding');
  }
  const text = textOf(recording, options);
  if (output === undefined || output === '-') await pipeline(text, process.stdout, { end: false });
  else await writeFile(output, text, recording, options.overwrite);
}

async function* textOf(recording: Recording, options: ExportOptions): AsyncGenerator<string> {
  const { format, at, stuckAfter, keepLiterals } = options;
  if (format === 'html') {
    const chosen = at === undefined ? undefined : cursorAt(recording, at, stuckAfter).index;
    const review = reviewOf(recording, options, chosen);
    yield htmlReport(review.verdict, queryShower(keepLiterals), review);
    return;
  }
  const spans = recordedSpans(recording, { ...options, everyHold: format === 'perfetto' });
  const pieces =
    format === 'perfetto'
      ? perfettoJson(spans)
      : (await import('../../collector/telemetry/otlp-export.js')).otlpJson(spans, warn);
  for (const piece of pieces) yield printableJson(piece);
}

/** A file appears whole or not at all. */
async function writeFile(
  path: string,
  text: AsyncIterable<string>,
  { parts }: Recording,
  overwrite = false,
): Promise<void> {
  let draft: string | undefined;
  try {
    const existing = statSync(path, { throwIfNoEntry: false });
    if (existing && !existing.isFile()) return await pipeline(text, createWriteStream(path));
    if (
      parts
        .map(({ fd }) => fstatSync(fd))
        .some(({ dev, ino }) => dev === existing?.dev && ino === existing.ino)
    )
      throw new InputError(`${path} is the recording itself`);
    if (!overwrite && lstatSync(path, { throwIfNoEntry: false }))
      throw new InputError(`${path} exists already; give another name, or --overwrite`);
    const target = existing ? realpathSync(path) : path;
    draft = `${target}.${randomUUID().slice(0, 8)}.tmp`;
    await pipeline(text, createWriteStream(draft, { flags: 'wx', mode: OWNER_ONLY }));
    renameSync(draft, target);
  } catch (error) {
    if (draft) rmSync(draft, { force: true });
    throw error instanceof Error && 'errno' in error
      ? new Error(`cannot write ${path}: ${reasonOf(error)}`)
      : error;
  }
}
