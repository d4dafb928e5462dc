/** Tells messages in other languages, in any encoding. Some languages leave the severities, or some messages, in English. */
import type { LogRecord } from './record.js';

/** The server's severities and labels in those languages that write them in ASCII. */
const ASCII_LABELS = [
  'FEHLER|WARNUNG|ANWEISUNG|ZUSAMMENHANG|ERREUR|INSTRUCTION|CONTEXTE|ERRORE|FATALE|ISTRUZIONE|DETTAGLI',
  'SENTENCIA|DETALLE|CONTEXTO|ERRO|COMANDO|DETALHE|LOGG|FEL|FATALT|SATS|DETALJ|HATA|KOMUT|DZIENNIK|PERNYATAAN|DETIL',
].join('|');
const LABEL = new RegExp(`(?:\\b(?:${ASCII_LABELS})|[\\u0080-\\uffff][A-Z]*) ?$`);
const ENGLISH_LABEL = /(?:LOG|ERROR|FATAL|WARNING|DETAIL|HINT|CONTEXT|STATEMENT)$/;
const SEVERITY = /^(?:LOG|ERROR|FATAL|PANIC|WARNING|NOTICE|INFO|DEBUG\d?)$/;

/** For a line of a stderr log. A line of a statement begins with a tab. */
export function hasTranslatedLabel(line: string): boolean {
  const end = line.indexOf(':  ');
  if (end < 0 || line.startsWith('\t')) return false;
  const label = line.slice(Math.max(0, end - 16), end);
  return !ENGLISH_LABEL.test(label) && LABEL.test(label);
}

/** No language translates a lock's mode. The messages that quote a statement have a colon before it. */
const NAMES_MODE = /^[^:']*(?<!["\w])\d*(?:Access|Row|Share|Update|Exclusive)+Lock/;
/** An English message that was torn. Some languages translate only the name of the lock. */
const ENGLISH_WAIT =
  /^process \d+ (?:still waiting for|acquired|detected|avoided|could not|failed to)[ -~]*$/;
const LOCK_ERRORS = ['40P01', '55P03'];
const ENGLISH_ERROR = /\b(?:could not|cannot|because|due to|detected|is)\b/;

/** For a record that says nothing of locks in words that we read. */
export function isTranslated({ severity, sqlState, message, context, pids }: LogRecord): boolean {
  if (!SEVERITY.test(severity)) return LABEL.test(severity);
  if (severity !== 'LOG')
    return LOCK_ERRORS.includes(sqlState) && !ENGLISH_ERROR.test(message) && !context.includes('RAISE');
  return (
    NAMES_MODE.test(message) &&
    !ENGLISH_WAIT.test(message) &&
    !context.includes('RAISE') &&
    (/\d[.,]\d{3}(?!\d)/.test(message) || pids.some((pid) => message.includes(String(pid))))
  );
}
