/**
 * A log can be cut or spliced anywhere, and past such a tear a literal reads as code. But a statement that waited for a
 * lock had been parsed, so one that could not have been is torn.
 */
import { hasSignOfSecret, redactLiterals } from '../text/redact.js';
import { tokenAt, type Token } from '../text/sql-tokens.js';

/** `unended` has no end of a line after it, and `cut` has lost its end. `spliced` may have other text in it, from anywhere. */
export type Damage = 'unended' | 'cut' | 'spliced';

const STATEMENT_CHARACTERS = 1 << 14;
const LEFT_OUT = ' …';
const VERB =
  /^\s*(?:select|insert|update|delete|merge|with|alter|create|drop|truncate|lock|copy|call|do|execute|vacuum|analyze|reindex|refresh|cluster|grant|revoke|commit|begin)(?=\s)/i;

/** What `tokenAt` will not read, as a session reads it with `standard_conforming_strings` on, and with it off. */
const READINGS = [
  /'(?:[^']|'')*'(?!')|"(?:[^"']|""|\w'\w)*"/y,
  /'(?:[^'\\]|\\.|'')*'(?!')|"(?:[^"']|""|\w'\w)*"/sy,
];
/** People write these against a quote. Any other word there is the inside of a literal. */
const KEYWORDS = new Set(
  `select from join on where and or not in is as by to into set update values when then else end like ilike between escape
  order group limit offset having union distinct case asc desc table exists using collate returning for language
  date time timestamp timestamptz interval zone year month day hour minute second u
  uuid json jsonb text varchar bytea bool boolean int int4 int8 integer bigint numeric inet regclass`.split(
    /\s+/,
  ),
);
const WORD = /^[\w\u0080-\uffff]/;

const isQuoted = ({ kind, text }: Token): boolean =>
  kind === 'string' || kind === 'unreadable' || text.startsWith('"');
const isName = ({ kind, text }: Token): boolean =>
  kind === 'number' || (kind === 'other' && WORD.test(text) && !KEYWORDS.has(text.toLowerCase()));

function isOpen({ kind, text }: Token): boolean {
  if (kind === 'comment') return text.startsWith('/*') && tokenAt(`${text} `, 0).text !== text;
  return kind === 'unreadable' || (text.startsWith('$') && tokenAt(`${text} `, 0).text !== text);
}

/** `open` is what a cut leaves. `seam` is something that no statement has, even in part. */
function flawIn(sql: string, reading: RegExp): 'open' | 'seam' | undefined {
  let last: Token = { kind: 'other', text: ' ' };
  let depth = 0;
  for (let at = 0; at < sql.length; at += last.text.length) {
    let token = tokenAt(sql, at);
    if (token.kind === 'unreadable') {
      reading.lastIndex = at;
      const text = reading.exec(sql)?.[0];
      if (text) token = { kind: 'string', text };
      // What looks like an opening may be the end of a literal, unless it stands where values do.
      else if (!/^[\s(,=[<>|]/.test(last.text) || /^".*'/s.test(token.text)) return 'seam';
    }
    const { kind, text } = token;
    if (isQuoted(token) ? isName(last) : isQuoted(last) && isName(token)) return 'seam';
    last = token;
    if (kind !== 'other' || isQuoted(token)) continue;
    if (text === '(' || text === '[') depth++;
    else if (text === ')' || text === ']') depth--;
    const isStray =
      /^[\\{}]|^\$$|\$\w*\$$/.test(text) ||
      (text === '*' && sql[at + 1] === '/' && sql[at + 2] !== '*') ||
      (text === ':' && depth === 0 && sql[at - 1] !== ':' && sql[at + 1] !== ':');
    if (isStray || depth < 0) return 'seam';
  }
  return depth > 0 || last.text === '.' || isOpen(last) ? 'open' : undefined;
}

/** What autovacuum does stands where a statement would. */
export const isWhole = (sql: string): boolean =>
  READINGS.some((reading) => !flawIn(sql.replace(/^autovacuum:/, ''), reading));
const isBeginning = (sql: string): boolean => READINGS.some((reading) => flawIn(sql, reading) !== 'seam');

/** A part of a string keeps the whole in memory, which here is a chunk of the file. */
export const copyOf = (text: string): string => Buffer.from(text).toString();

/** The sign of a password may be in the part that is lost, so no literal stays. */
const beginningOf = (sql: string): string =>
  copyOf(`${redactLiterals(sql.slice(0, STATEMENT_CHARACTERS)).trim()}${LEFT_OUT}`.trim());

export const isPartial = (statement: string | null): boolean => statement?.endsWith(LEFT_OUT.trim()) ?? false;

/** As much of a logged statement as is certain. */
export function statementOf(text: string, damage: Damage | undefined): string | null {
  const sql = text.trim();
  if (!sql) return null;
  if (damage === 'cut' || damage === 'spliced' || !isWhole(sql)) {
    const hasLostOnlyItsEnd = (damage === 'cut' || damage === 'unended') && isBeginning(sql);
    return beginningOf(hasLostOnlyItsEnd ? sql : (VERB.exec(sql)?.[0] ?? ''));
  }
  return sql.length > STATEMENT_CHARACTERS && hasSignOfSecret(sql)
    ? beginningOf(sql)
    : copyOf(sql.slice(0, STATEMENT_CHARACTERS));
}

/** The server cuts another process's statement to `track_activity_query_size`, a round number, less a byte or a character. */
function hasTrackedLength(text: string): boolean {
  const bytes = Buffer.byteLength(text.replaceAll('\ufffd', '?'));
  const isJustBelow = (step: number, by: number): boolean => step - (bytes % step) <= by;
  const character = bytes > text.length ? 4 : 1;
  // Reading drops a carriage return, and miscounts another encoding.
  const uncounted = 4 + (text.match(/[\n\ufffd]/g)?.length ?? 0);
  return (
    [100, 128].some((step) => isJustBelow(step, character)) ||
    [1000, 1024].some((step) => isJustBelow(step, uncounted))
  );
}

export const isTruncated = (text: string): boolean =>
  hasTrackedLength(text) && !isWhole(text) && isBeginning(text);

/** Whether `tracked`, from a deadlock's report, may be what the server kept of `statement`. It keeps at least 99 bytes. */
export const isTrackedPart = (tracked: string | null, statement: string | null): boolean =>
  tracked !== null && Buffer.byteLength(tracked) >= 80 && (statement?.startsWith(tracked) ?? false);

/** Several messages give the statement of one wait. Where they differ, one is torn, although it may not look it. */
export function agreedStatement(first: string | null, second: string | null): string | null {
  if (!first || !second || first === second) return first ?? second;
  if (isPartial(first) !== isPartial(second)) return isPartial(first) ? second : first;
  if (isPartial(first)) return first.length > second.length ? first : second;
  let length = 0;
  while (first[length] === second[length]) length++;
  return beginningOf(first.slice(0, length));
}
