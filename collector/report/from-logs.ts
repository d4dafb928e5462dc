import { existsSync } from 'node:fs';
import { InputError } from '../../agent/errors.js';
import type { Stretch } from '../activity/account.js';
import { notesOn, refuseUnreadable } from '../logs/coverage.js';
import { Joiner } from '../logs/joiner.js';
import { LogFile } from '../logs/log-file.js';
import type { LoggedTime } from '../logs/logged-time.js';
import { canBeReadTwice, readInOrder } from '../logs/merge.js';
import { tell } from '../logs/telling.js';
import type { Ranking } from './ranking.js';
import type { PastIncident, Report, ShowQuery } from './report.js';

/** Between the clock of a server and that of the host that recorded it, and between two looks. */
const SKEW_MILLIS = 5000;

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

const pidsOf = ({ roots, blocked }: PastIncident): (number | null)[] => [
  ...roots.map(({ pid }) => pid),
  ...blocked.flatMap(({ pids }) => pids),
];

/** A recording knows more of an incident than a log does, but for how its waits ended. */
function isRecorded(logged: PastIncident, recorded: PastIncident[]): boolean {
  const pids = new Set(pidsOf(logged).filter(Boolean));
  const same = recorded.filter(
    (other) =>
      other.from - SKEW_MILLIS <= logged.until &&
      logged.from <= other.until + SKEW_MILLIS &&
      pidsOf(other).some((pid) => pids.has(pid)),
  );
  const deadlock = same.find(({ kind }) => kind === 'deadlock');
  if (logged.kind !== 'deadlock') return same.length > 0;
  if (deadlock) deadlock.ending = logged.ending;
  return deadlock !== undefined;
}

/** Reads the logs once. Their incidents go to `ranking`, unless it has them from a recording. */
export async function readLogs(
  paths: string[],
  period: Stretch,
  ranking: Ranking,
  showQuery: ShowQuery,
): Promise<Pick<Report, 'sources' | 'notes' | 'hasTimes'> & { extents: Stretch[]; time: LoggedTime }> {
  const files = paths.map((path) => new LogFile(path));
  const recorded = ranking.incidents;
  const waited = { from: Infinity, until: -Infinity };
  const joiner = new Joiner(period, (incident) => {
    const { told, draw } = tell(incident, showQuery);
    waited.from = Math.min(waited.from, told.from);
    waited.until = Math.max(waited.until, told.until);
    if (!isRecorded(told, recorded)) ranking.add(told, draw);
  });
  await readInOrder(files, (event) => joiner.add(event));
  joiner.finish();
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
