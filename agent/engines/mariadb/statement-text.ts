/**
 * Masking reads statements by the standard's quoting, so MariaDB's own is put into that form as a statement is read.
 * Where a session's `sql_mode` decides how it reads, the form is chosen that hides more.
 */
import { unquoted } from './lock-object.js';

const SINGLE = String.raw`'(?:[^'\\]|\\[^']|'')*'`;
const DOUBLE = String.raw`"(?:[^"\\]|\\[^"']|"")*"`;
const PARTS = new RegExp(
  [
    SINGLE,
    DOUBLE,
    '`(?:[^`]|``)*`',
    // A backslash before a quote ends the string or not, or the text was cut.
    '[\'"`].*',
    String.raw`(?:#|--(?=[\x00- ]|$))[^\n]*`,
    '-(?=-)',
    // The server runs what is in such a comment, so a string in it may have the comment's end.
    String.raw`/\*M?!(?:${SINGLE}|"(?:[^"\\]|\\.)*"|[^'"*]|\*(?!/))*(?:\*/|.*)`,
    String.raw`/\*.*?(?:\*/|$)`,
    String.raw`[\w$\u0080-\uffff]+`,
  ].join('|'),
  'gs',
);

const IS_DOUBLE = new RegExp(`^${DOUBLE}$`, 's');

const withQuotesDoubled = (text: string): string => text.replaceAll("'", "''");

/** One whose end is in doubt is left open, and so hides all that follows. */
const inSingleQuotes = (string: string): string =>
  IS_DOUBLE.test(string)
    ? `'${withQuotesDoubled(string.slice(1, -1).replaceAll('""', '"'))}'`
    : `'${withQuotesDoubled(string.slice(1))}`;

/** Masking knows no backticks, so they stay only round a name in which nothing could begin a string or a comment. */
const asName = (name: string): string =>
  /['"$\\]|--|\/\*/.test(name) ? `"${unquoted(name).replaceAll('"', '""')}"` : name;

/** In the standard, comments nest. */
const withoutInnerMarks = (comment: string): string =>
  comment.replace(/(?<=..)(?:\/(?=\*)|\*(?=\/.))/gs, '$& ');

function inStandardForm(part: string, at: number, sql: string): string {
  if (part.startsWith("'")) return part;
  if (part.startsWith('"')) return inSingleQuotes(part);
  if (part.startsWith('`')) return asName(part);
  if (part.startsWith('/')) return withoutInnerMarks(part);
  if (part === '-') return '- ';
  if (/^[#-]/.test(part)) return part.replace(/^#/, '--').replace(/\r(?!$)/g, ' ');
  // These begin other kinds of strings in other engines.
  if (/^\d*\$/.test(part)) return `"${part}"`;
  return /^\d*(e|n?q)$/i.test(part) && /['"]/.test(sql.charAt(at + part.length)) ? `${part} ` : part;
}

export const withStandardQuoting = (sql: string): string =>
  /["`#$]|--|\/\*|\b[en]?q?'/i.test(sql) ? sql.replace(PARTS, inStandardForm) : sql;

/** The words, names, strings and marks of a statement as the server gave it, without comments. */
export function wordsOf(sql: string): string[] {
  const opened = sql.replace(/\/\*M?!\d*/g, ' ');
  return (opened.match(new RegExp(`${PARTS.source}|[.,()]`, 'gs')) ?? []).filter(
    (word) => !/^(#|-|\/\*)/.test(word),
  );
}
