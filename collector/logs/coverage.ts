import { distinct, groupBy } from '../../agent/collections.js';
import { InputError } from '../../agent/errors.js';
import { listOf } from '../text/words.js';
import type { LogFile } from './log-file.js';
import { GREENPLUM_CSV } from './structured.js';

const ENGLISH = "Only English messages can be read: set lc_messages = 'C'";

export function refuseUnreadable(files: LogFile[]): void {
  const translated = files.find(({ isTranslated }) => isTranslated);
  if (translated && !files.some(({ hasLockMessages }) => hasLockMessages))
    throw new InputError(`${translated.name} is in another language. ${ENGLISH}`);
  if (files.some(({ format }) => format)) return;
  const { name, isEmpty } = files.find((file) => !file.isEmpty) ?? files[0]!;
  throw new InputError(
    `${name} is ${isEmpty ? 'empty' : 'neither a recording nor a server log (stderr, csvlog, jsonlog or Greenplum), plain or in gzip'}`,
  );
}

function whatIsMissing(files: LogFile[]): string {
  if (files.some(({ hasWaits }) => hasWaits))
    return "A log has only the waits that lasted for deadlock_timeout. It names a holder by its pid and most tables by their oid, and does not have an idle holder's statement. A recording has all of these.";
  if (files.some(({ format }) => format === GREENPLUM_CSV))
    return 'The log has no lock waits. Greenplum 6 ignores log_lock_waits, so its log has only deadlocks and lock timeouts, and not what they cost. A recording has the waits.';
  const language = files.some(({ hasLockMessages }) => hasLockMessages) ? '' : ` ${ENGLISH}.`;
  return `The log has no lock waits. Either none lasted for deadlock_timeout, or log_lock_waits is off.${language}`;
}

export function notesOn(files: LogFile[], hasTimes: boolean): string[] {
  const named = (test: (file: LogFile) => boolean): string =>
    listOf(files.filter(test).map(({ name }) => name));
  const translated = named((file) => file.isTranslated);
  const cut = named((file) => file.isCutShort);
  const torn = named((file) => file.isTorn);
  const foreign = named((file) => !file.format && !file.isEmpty && !file.isTranslated);
  const servers = groupBy(
    files.filter(({ hasLockMessages }) => hasLockMessages),
    ({ server }) => server,
  );
  const apart = named((file) => servers.size > 1 && servers.get(file.server)?.[0] === file);
  return [
    whatIsMissing(files),
    translated && `Some messages in ${translated} are in another language, and are left out. ${ENGLISH}.`,
    cut && `${cut} is cut short, and was read as far as it goes.`,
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
