import { existsSync } from 'node:fs';
import { distinct } from '../../agent/collections.js';
import { InputError } from '../../agent/errors.js';
import type { Stretch } from '../activity/account.js';
import { Joiner } from '../logs/joiner.js';
import { LogFile } from '../logs/log-file.js';
import type { LoggedTime } from '../logs/logged-time.js';
import { canBeReadTwice, readInOrder } from '../logs/merge.js';
import { GREENPLUM_CSV } from '../logs/structured.js';
import { tell } from '../logs/telling.js';
import { listOf } from '../text/words.js';
import type { Ranking } from './ranking.js';
import type { PastIncident, Report, ShowQuery } from './report.js';

/** Between the clock of a server and that of the host that recorded it, and between two looks. */
const SKEW_MILLIS = 5000;
const ENGLISH = "Only English messages can be read: set lc_messages = 'C'";

const extentsOf = (files: LogFile[]): Stretch[] => files.filter(({ from }) => !Number.isNaN(from));

/** It takes a reading of its own. */
export async function extentsOfLogs(paths: string[]): Promise<Stretch[]> {
  const files = paths.map((path) => new LogFile(path));
  const once = files.find((file) => !canBeReadTwice(file) && (file.path === '-' || existsSync(file.path)));
  if (once) throw new InputError(`${once.name} can be read only once, so --since and --until need a date`);
  for (const file of files) await readInOrder([file], () => undefined);
  check(files);
  return extentsOf(files);
}

function check(files: LogFile[]): void {
  const translated = files.find(({ isTranslated }) => isTranslated);
  if (translated && !files.some(({ hasLockMessages }) => hasLockMessages))
    throw new InputError(`${translated.name} is in another language. ${ENGLISH}`);
  if (files.some(({ format }) => format)) return;
  const { name, isEmpty } = files.find((file) => !file.isEmpty) ?? files[0]!;
  throw new InputError(
    `${name} is ${isEmpty ? 'empty' : 'neither a recording nor a server log (stderr, csvlog, jsonlog or Greenplum), plain or in gzip'}`,
  );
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
  check(files);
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

function whatIsMissing(files: LogFile[]): string {
  if (files.some(({ hasWaits }) => hasWaits))
    return "A log has only the waits that lasted for deadlock_timeout. It names a holder by its pid and most tables by their oid, and does not have an idle holder's statement. A recording has all of these.";
  if (files.some(({ format }) => format === GREENPLUM_CSV))
    return 'The log has no lock waits. Greenplum 6 ignores log_lock_waits, so its log has only deadlocks and lock timeouts, and not what they cost. A recording has the waits.';
  const language = files.some(({ hasLockMessages }) => hasLockMessages) ? '' : ` ${ENGLISH}.`;
  return `The log has no lock waits. Either none lasted for deadlock_timeout, or log_lock_waits is off.${language}`;
}

function notesOn(files: LogFile[], hasTimes: boolean): string[] {
  const named = (test: (file: LogFile) => boolean): string =>
    listOf(files.filter(test).map(({ name }) => name));
  const [translated, cut, foreign] = [
    named((file) => file.isTranslated),
    named((file) => file.isCutShort),
    named((file) => !file.format && !file.isEmpty),
  ];
  const zones = listOf(distinct(files.flatMap(({ unknownZones }) => [...unknownZones])));
  return [
    whatIsMissing(files),
    translated && `Some messages in ${translated} are in another language, and are left out. ${ENGLISH}.`,
    cut && `${cut} is cut short, and was read as far as it goes.`,
    foreign && `No server message was found in ${foreign}.`,
    zones &&
      `Times marked "${zones}" were read as local time. If the server's log_timezone differs, set TZ to it.`,
    hasTimes
      ? ''
      : 'The log has no times, so incidents that were far apart may be joined. Add %m to log_line_prefix.',
  ].filter(Boolean);
}
