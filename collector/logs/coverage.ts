import { distinct, groupBy } from '../../agent/collections.js';
import { InputError } from '../../agent/errors.js';
import { listOf } from '../text/words.js';
import type { LogFile } from './log-file.js';
import type { ServerLog } from './server-log.js';
import { GREENPLUM_CSV } from './structured.js';
import { formOf } from './wrapping/unwrapper.js';

const ENGLISH = "Only English messages can be read: set lc_messages = 'C'";

/** To follow "its first line is". It quotes nothing, since the line may have a secret. */
function formNameOf(line: string): string {
  if (/^\s*[[{]\s*(?:[{"]|$)/.test(line)) return 'JSON';
  if (/^\d{4}-.* \[?\d+\]? (?:LOG|WARNING|ERROR) /.test(line)) return "a line of PgBouncer's log";
  if (/^\d{4}-[\d: -]+ \[(?:Note|Warning|ERROR)\] |^\*+ 1\. row \*|^Type\tName\tStatus/.test(line))
    return "MariaDB's, which is read only from a regular file that is not compressed";
  return formOf(line)?.name ?? 'text of no known form';
}

const isForeign = ({ logs, firstLine }: LogFile): boolean => logs.length === 0 && firstLine !== undefined;

export function refuseUnreadable(files: LogFile[]): void {
  const translated = files.find(({ logs }) => logs.some(({ isTranslated }) => isTranslated));
  const logs = files.flatMap((file) => file.logs);
  if (translated && !logs.some(({ hasLockMessages }) => hasLockMessages))
    throw new InputError(`${translated.name} is in another language. ${ENGLISH}`);
  if (logs.length > 0) return;
  const { name, firstLine } = files.find(isForeign) ?? files[0]!;
  throw new InputError(
    firstLine === undefined
      ? `${name} is empty`
      : `${name} is neither a recording nor a server log: its first line is ${formNameOf(firstLine)}, and no server's message was found in it`,
  );
}

/** A file with several servers is named with each. */
export const namedLogsOf = (files: LogFile[]): { name: string; log: ServerLog }[] =>
  files.flatMap(({ name, logs }) =>
    logs.map((log) => ({ name: logs.length > 1 ? `${name} (${log.source})` : name, log })),
  );

function whatIsMissing(logs: ServerLog[]): string {
  if (logs.some(({ hasWaits }) => hasWaits))
    return "A log has only the waits that lasted for deadlock_timeout. It names a holder by its pid and most tables by their oid, and does not have an idle holder's statement. A recording has all of these.";
  if (logs.some(({ format }) => format === GREENPLUM_CSV))
    return 'The log has no lock waits. Greenplum 6 ignores log_lock_waits, so its log has only deadlocks and lock timeouts, and not what they cost. A recording has the waits.';
  const language = logs.some(({ hasLockMessages }) => hasLockMessages) ? '' : ` ${ENGLISH}.`;
  return `The log has no lock waits. Either none lasted for deadlock_timeout, or log_lock_waits is off.${language}`;
}

export function notesOn(files: LogFile[], hasTimes: boolean): string[] {
  const logs = files.flatMap((file) => file.logs);
  const named = (test: (log: ServerLog) => boolean): string =>
    listOf(namedLogsOf(files).flatMap(({ name, log }) => (test(log) ? name : [])));
  const filesThat = (test: (file: LogFile) => boolean): string =>
    listOf(files.filter(test).map(({ name }) => name));
  const translated = named((log) => log.isTranslated);
  const cut = filesThat((file) => file.isCutShort);
  const torn = named((log) => log.isTorn);
  const damaged = filesThat((file) => file.hasDamagedEntries);
  const foreign = filesThat(isForeign);
  const servers = groupBy(
    logs.filter(({ hasLockMessages, source }) => hasLockMessages && !source),
    ({ server }) => server,
  );
  const apart = named((log) => servers.size > 1 && servers.get(log.server)?.[0] === log);
  return [
    whatIsMissing(logs),
    translated && `Some messages in ${translated} are in another language, and are left out. ${ENGLISH}.`,
    cut && `${cut} is cut short, and was read as far as it goes.`,
    damaged && `Some entries of ${damaged} are not valid JSON, and are left out.`,
    foreign && `No server message was found in ${foreign}.`,
    torn && `Some lines of ${torn} are torn. What is in doubt in them is left out.`,
    apart &&
      `${apart} overlap in time and have no message in common, so they were read as different servers' logs.`,
    ...distinct(files.flatMap(({ clock }) => [...clock.notes])),
    hasTimes
      ? ''
      : 'The log has no times, so incidents that were far apart may be joined. Add %m to log_line_prefix.',
  ].filter(Boolean);
}
