import { maskConnectionPasswords } from '../agent/errors.js';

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

/** Replaces literals and comments. Where the text is cut or cannot be read for certain, all the rest goes. */
export function redactLiterals(sql: string): string {
  let redacted = '';
  for (const { kind, text } of tokens(sql))
    redacted += kind === 'other' ? text : kind === 'comment' ? '/* ? */' : '?';
  return redacted;
}

/** PASSWORD '…' in SQL that is itself inside a literal, as in a DO block. */
const NESTED_PASSWORD = /(\bpassword\s+)(?:e?''(?:[^']|'{4})+(?:''|$)|e?'(?:[^'\\]|\\.?|'')+(?:'|$))/gis;

/** For where literals are shown: hides the literal after PASSWORD, and passwords in connection strings. */
export function maskPasswords(sql: string): string {
  if (!/password|:\//i.test(sql)) return sql;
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
