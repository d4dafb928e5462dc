import { remember } from '../agent/collections.js';
import { maskConnectionPasswords } from '../agent/errors.js';
import type { Look } from '../agent/observation.js';

type Token = { kind: 'string' | 'number' | 'comment' | 'unreadable' | 'other'; text: string };

const PATTERNS: [Token['kind'], RegExp][] = [
  ['comment', /--[^\n\r]*/y],
  ['string', /[eE]'(?:[^'\\]|\\.|''|'\s*\n\s*')*'(?!')/sy],
  // A backslash before a quote ends the string or not, by a setting of that session that we cannot see.
  ['string', /(?:[uU]&|[bBxXnN])?'(?:[^'\\]|\\[^']|'')*'(?!')/sy],
  ['other', /"(?:[^"']|"")*"/y],
  ['unreadable', /(?:[eE]?'|").*/sy],
  ['other', /\$\d+|[A-Za-z_\u0080-\uffff][\w$\u0080-\uffff]*/y],
  ['number', /(?:\d|\.\d)(?:[eE][+-]\d|[\w.])*/y],
];
const DOLLAR_QUOTE = /\$(?:[A-Za-z_\u0080-\uffff][\w\u0080-\uffff]*)?\$/y;

function matchAt(pattern: RegExp, text: string, at: number): string | undefined {
  pattern.lastIndex = at;
  return pattern.exec(text)?.[0];
}

function tokenAt(sql: string, at: number): Token {
  if (sql.startsWith('/*', at)) {
    let depth = 0;
    const marks = /\/\*|\*\//g;
    marks.lastIndex = at;
    for (let mark = marks.exec(sql); mark; mark = marks.exec(sql)) {
      depth += mark[0] === '/*' ? 1 : -1;
      if (depth === 0) return { kind: 'comment', text: sql.slice(at, marks.lastIndex) };
    }
    return { kind: 'comment', text: sql.slice(at) };
  }
  const quote = matchAt(DOLLAR_QUOTE, sql, at);
  if (quote) {
    const end = sql.indexOf(quote, at + quote.length);
    return { kind: 'string', text: sql.slice(at, end < 0 ? undefined : end + quote.length) };
  }
  for (const [kind, pattern] of PATTERNS) {
    const text = matchAt(pattern, sql, at);
    if (text) return { kind, text };
  }
  return { kind: 'other', text: sql[at]! };
}

function* tokens(sql: string): Generator<Token> {
  for (let at = 0; at < sql.length;) {
    const token = tokenAt(sql, at);
    at += token.text.length;
    yield token;
  }
}

function replaceLiterals(sql: string, showComment: (comment: string) => string): string {
  let redacted = '';
  for (const { kind, text } of tokens(sql))
    redacted += kind === 'other' ? text : kind === 'comment' ? showComment(text) : '?';
  return redacted;
}

/** Replaces literals and comments. Where the text is cut or cannot be read for certain, all the rest goes. */
export const redactLiterals = (sql: string): string => replaceLiterals(sql, () => '/* ? */');

/** W3C Trace Context: version ff and ids of zeros are invalid, and later versions may add fields. */
const TRACEPARENT =
  /\btraceparent\s*=\s*'((?!ff)[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2})(?:-[^']{0,200})?'/;

/** The `traceparent` of a sqlcommenter comment. One inside a literal is data, and does not count. */
export function traceparentOf(sql: string): string | undefined {
  if (!sql.includes('traceparent')) return undefined;
  for (const { kind, text } of tokens(sql)) {
    const found = kind === 'comment' && TRACEPARENT.exec(text);
    if (found) return found[1];
  }
  return undefined;
}

function keepOnlyTraceparent(comment: string): string {
  const traceparent = TRACEPARENT.exec(comment)?.[1];
  return traceparent ? `/*traceparent='${traceparent}'*/` : '/* ? */';
}

/** PASSWORD '…' in SQL that is itself inside a literal, as in a DO block. */
const NESTED_PASSWORD = /(\bpassword\s+)(?:e?''(?:[^']|'{4})+(?:''|$)|e?'(?:[^'\\]|\\.?|'')+(?:'|$))/gis;

const MAY_HOLD_PASSWORD = /password|:\//i;

/** For where literals are shown: hides the literal after PASSWORD, and passwords in connection strings. */
export function maskPasswords(sql: string): string {
  if (!MAY_HOLD_PASSWORD.test(sql)) return sql;
  let masked = '';
  let expectsPassword = false;
  for (const { kind, text } of tokens(sql)) {
    if (kind === 'other') masked += text;
    else if (expectsPassword && kind !== 'comment') masked += "'***'";
    else masked += maskConnectionPasswords(text).replace(NESTED_PASSWORD, "$1'***'");
    if (kind !== 'comment' && !/^[\s=]$/.test(text)) expectsPassword = /^"?password"?$/i.test(text);
  }
  return masked;
}

/** Chooses how queries appear in what leaves the terminal. */
export const queryShower = (keepLiterals: boolean | undefined): ((sql: string) => string) =>
  keepLiterals ? maskPasswords : redactLiterals;

/** Makes copies of looks that are fit to keep: every `query` is redacted, and any other text has its passwords masked. */
export class LookRedactor {
  /** Most queries were in the look before. */
  private earlier = new Map<string, string>();
  private queries = new Map<string, string>();

  constructor(private readonly keepLiterals: boolean) {}

  redact(look: Look): Look {
    [this.earlier, this.queries] = [this.queries, new Map<string, string>()];
    return this.copy(look, '') as Look;
  }

  private copy(value: unknown, name: string): unknown {
    if (typeof value === 'string') {
      if (name === 'query')
        return remember(this.queries, value, () => this.earlier.get(value) ?? this.query(value));
      return MAY_HOLD_PASSWORD.test(value) ? maskConnectionPasswords(value) : value;
    }
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => this.copy(item, name));
    const fields: Record<string, unknown> = { ...value };
    for (const key in fields) fields[key] = this.copy(fields[key], key);
    return fields;
  }

  private query(sql: string): string {
    return this.keepLiterals ? maskPasswords(sql) : replaceLiterals(sql, keepOnlyTraceparent);
  }
}
