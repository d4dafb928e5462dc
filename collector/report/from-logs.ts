import { existsSync } from 'node:fs';
import { InputError } from '../../agent/errors.js';
import type { Stretch } from '../activity/account.js';
import { notesOn, refuseUnreadable } from '../logs/coverage.js';
import { Joiner } from '../logs/joiner.js';
import { LogFile } from '../logs/log-file.js';
import type { LoggedTime } from '../logs/logged-time.js';
import { canBeReadTwice, readInOrder } from '../logs/merge.js';
import type { ShowQuery } from '../text/redact.js';
import { tell } from './log-incidents.js';
import type { LogOverlap } from './log-overlap.js';
import type { Report } from './report.js';

const extentsOf = (files: LogFile[]): Stretch[] => files.filter(({ from }) => !Number.isNaN(from));

/** It takes a reading of its own. */
export async function extentsOfLogs(paths: string[]): Promise<Stretch[]> {
  const files = paths.map((path) => new LogFile(path));
  const once = files.find((file) => !canBeReadTwice(file) && (file.path === '-' || existsSync(file.path)));
  if (once) throw new InputError(`${once.name} can be read only once, so --since and --until need a date`);
  for (const file of files) await readInOrder([file], () => undefined);
  refuseUnreadable(files);
  return extentsOf(files);
}

/** Reads the logs once. Their incidents go to `overlap`. */
export async function readLogs(
  paths: string[],
  period: Stretch,
  overlap: LogOverlap,
  showQuery: ShowQuery,
): Promise<Pick<Report, 'sources' | 'notes' | 'hasTimes'> & { extents: Stretch[]; time: LoggedTime }> {
  const files = paths.map((path) => new LogFile(path));
  const waited = { from: Infinity, until: -Infinity };
  const joiner = new Joiner(period, (incident) => {
    const { told, draw } = tell(incident, showQuery);
    waited.from = Math.min(waited.from, told.from);
    waited.until = Math.max(waited.until, told.until);
    overlap.addLogged(told, draw, extentsOf(files).length > 0);
  });
  await readInOrder(files, (event) => joiner.add(event));
  joiner.finish();
  overlap.finish();
  refuseUnreadable(files);
  const hasTimes = extentsOf(files).length > 0;
  if (!hasTimes && (period.from > -Infinity || period.until < Infinity))
    throw new InputError(
      'the log has no times, so --since and --until cannot apply; add %m to log_line_prefix',
    );
  return {
    sources: files.flatMap(({ name, format }) => (format ? { name, format: format.name } : [])),
    hasTimes,
    // A wait began before its first message.
    extents: [
      ...extentsOf(files),
      ...(waited.from <= waited.until ? [waited] : hasTimes ? [] : [{ from: 0, until: 0 }]),
    ],
    time: joiner.time,
    notes: notesOn(files, hasTimes),
  };
}
