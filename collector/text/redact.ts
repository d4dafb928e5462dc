import { unescape } from 'node:querystring';
import { maskConnectionPasswords, SECRET_NAME } from '../../agent/errors.js';
import type { Backend, Look, Program } from '../../agent/observation/types.js';
import { codeTagsIn } from './code-tags.js';
import { tokens } from './sql-tokens.js';

const SIGN_OF_SECRET = new RegExp(
  [
    SECRET_NAME,
    /key=|(?<![a-z])key["']?\s*[=:]|(?<![a-z])(?:sig|signature|auth)=/.source,
    /bearer|authorization["']?\s*[:,]|identified\s+(?:by|via|with)|scram-sha|(?:crypt|hmac)\w{0,10}\s*\(/
      .source,
    // A URI with a user part: whole, cut off before its @, or put together from pieces.
    /:\/\/(?:[^\s']|''){0,256}@|:\/\/[^\s:/'[]{0,128}:(?!\d+[\s/?,'"])|:\/\/(?:'|%s)/.source,
    /:\/\/[^\s:/']{0,128}:(?:[^']|''){0,256}@/.source,
    // Where 0.2.0 hid one.
    /:\*\*\*/.source,
    // A login as other programs take it.
    /\w[:/][^\s'@:/]{1,128}@\w|\s(?:-u|--user)[\s='"]{0,3}[^\s:]{1,128}:/.source,
  ].join('|'),
  'i',
);
const NAMES_SECRET = new RegExp(`(?:${SECRET_NAME})$`, 'i');

/** Oracle takes a password as a name, in a text whose literals are gone: `IDENTIFIED BY new REPLACE old`. */
const BARE_PASSWORD = /(\bidentified\s+by\s+)(?:"[^"]*"|[^\s;]+)(?:(\s+replace\s+)(?:"[^"]*"|[^\s;]+))?/gi;

const PLAN_LABEL_CHARACTERS = 40;

/** Options that programs take a password by, which say nothing of it: `mysql -pX`, `redis-cli -a X`, `sqlplus u/X`. */
const PASSWORD_OPTION =
  /\s-[pPwW]\S|\s-(?:[aP]|p(?!\s+\d{1,5}(?:\s|$)))\s|\b(?:sshpass|sqlplus|sqlldr|openssl|gpg|ldap\w+)\b/;

export const hasSignOfSecret = (text: string): boolean =>
  SIGN_OF_SECRET.test(text) ||
  (/\b(?:program|execute)\s+(?:e?'|\$)/i.test(text) && PASSWORD_OPTION.test(text));

function replaceLiterals(sql: string, showComment: (comment: string) => string): string {
  const pieces = Array.from(tokens(sql), ({ kind, text }) =>
    kind === 'other' ? text : kind === 'comment' ? showComment(text) : '?',
  );
  hideUnquotedSecrets(pieces);
  return pieces
    .join('')
    .replace(BARE_PASSWORD, (_, by: string, replace?: string) => `${by}?${replace ? `${replace}?` : ''}`);
}

/** SET takes a name as its value, and people put a password in double quotes by mistake. */
function hideUnquotedSecrets(pieces: string[]): void {
  let [verb, beforeLast, last] = ['', '', ''];
  for (const [index, piece] of pieces.entries()) {
    if (/^(\s|\/\*)/.test(piece)) continue;
    const isAssigned = /^(=|to)$/i.test(last);
    const mayBeValue = piece.startsWith('"')
      ? pieces[index + 1] !== '.'
      : isAssigned && /^(set|alter)$/i.test(verb) && /^[\w\u0080-\uffff]/.test(piece);
    if (mayBeValue && NAMES_SECRET.test(isAssigned ? beforeLast : last)) pieces[index] = '?';
    [beforeLast, last] = [last, pieces[index]!];
    verb = piece === ';' ? '' : verb || piece;
  }
}

/**
 * Replaces literals and every comment, so statements of one shape come out equal. Where the text is cut or cannot be
 * read for certain, all the rest goes.
 */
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

function traceTagsIn(comment: string): string[] {
  const traceparent = TRACEPARENT.exec(comment)?.[1];
  return traceparent ? [`traceparent='${traceparent}'`] : [];
}

const commentOf = (tags: string[]): string => (tags.length > 0 ? `/*${tags.join(',')}*/` : '/* ? */');

const redactKeepingTrace = (sql: string): string =>
  replaceLiterals(sql, (comment) => commentOf(traceTagsIn(comment)));

/** A statement with a sign of a secret keeps no tags, nor does one that would gain a sign, which masking would then alter. */
function withCodeTags(sql: string): string | undefined {
  if (!sql.includes('/*') || hasSignOfSecret(sql)) return undefined;
  const tagged = replaceLiterals(sql, (comment) => commentOf(codeTagsIn(comment)));
  return hasSignOfSecret(tagged) || hasSignOfSecret(unescape(tagged)) ? undefined : tagged;
}

/** For reports and exports: as `redactLiterals`, but the tags that name code stay. */
export const redactKeepingTags = (sql: string): string => withCodeTags(sql) ?? redactLiterals(sql);

/** A recording also keeps the trace, for its export to join. */
export const redactForRecording = (sql: string): string =>
  withCodeTags(sql) === undefined
    ? redactKeepingTrace(sql)
    : replaceLiterals(sql, (comment) => commentOf([...codeTagsIn(comment), ...traceTagsIn(comment)]));

/**
 * For where literals are shown. There are too many ways to write a password to find it, so a statement with any sign of
 * one loses all its literals.
 */
export const maskPasswords = (sql: string): string => (hasSignOfSecret(sql) ? redactKeepingTrace(sql) : sql);

/** The same for the text of a query's plan, which keeps its lines and the numbers of its slices and motions. */
export function maskPlan(plan: string, query: string): string {
  if (!hasSignOfSecret(query) && !hasSignOfSecret(plan)) return plan;
  let masked = '';
  let line = '';
  for (const { kind, text } of tokens(plan)) {
    const stays = kind === 'other' || (kind === 'number' && !/^\s*[A-Z][A-Za-z -]*: /.test(line));
    masked += stays ? text : `?${text.replace(/[^\n]+/g, '')}`;
    if (text === '\n') line = '';
    else if (line.length < PLAN_LABEL_CHARACTERS && (line || text !== ' ')) line += text;
  }
  return masked;
}

const withoutArguments = (program: Program): Program => ({ ...program, commandLine: `${program.command} ?` });

/**
 * A backend's programs, fit to show. Arguments are literals of its statement, and a shell hands them on under other
 * names. So a sign of a secret in the statement or in any command line hides them all, as does a variable.
 */
export function programsOf({ query, process }: Backend, keepLiterals = true): Program[] {
  const programs = process?.outside?.programs ?? [];
  const texts = [query ?? '', ...programs.map(({ commandLine }) => commandLine)];
  const mayHaveSecret = (text: string): boolean =>
    hasSignOfSecret(text) || PASSWORD_OPTION.test(text) || /\$(?!GP_)[A-Za-z_{(]|`/.test(text);
  return keepLiterals && !texts.some(mayHaveSecret) ? programs : programs.map(withoutArguments);
}

export type ShowQuery = (sql: string) => string;

/** A program's arguments are shown wherever a literal would be. */
export const shownCommandLine = (program: Program, showQuery: ShowQuery): string =>
  (showQuery("'x'") === "'x'" ? program : withoutArguments(program)).commandLine;

/** Chooses how queries appear in what leaves the terminal. Their secrets are gone already. */
export const queryShower = (keepLiterals: boolean | undefined): ShowQuery =>
  keepLiterals ? String : redactKeepingTags;

/** Remembers what a costly change made of each text, since most statements of a look were in the looks before. */
export class RecentTexts {
  private earlier = new Map<string, string>();
  private latest = new Map<string, string>();
  private characters = 0;

  /** It forgets nothing while it has fewer than `keptCharacters`. */
  constructor(
    private readonly change: (text: string) => string,
    private readonly keptCharacters = 0,
  ) {}

  /** Forgets only between looks, so that a look with very long statements still finds those of the last. */
  nextLook(): void {
    if (this.characters < this.keptCharacters) return;
    [this.earlier, this.latest, this.characters] = [this.latest, new Map<string, string>(), 0];
  }

  of(text: string): string {
    let changed = this.latest.get(text);
    if (changed === undefined) {
      this.latest.set(text, (changed = this.earlier.get(text) ?? this.change(text)));
      this.characters += text.length;
    }
    return changed;
  }
}

/** Makes copies of looks that are fit to keep: every `query` and `statement` is redacted, and any other text has its passwords masked. */
export class LookRedactor {
  private readonly queries = new RecentTexts((sql) =>
    (this.keepLiterals ? maskPasswords : redactForRecording)(sql),
  );
  private running = new Set<string | null>();

  constructor(private readonly keepLiterals: boolean) {}

  redact(look: Look): Look {
    this.queries.nextLook();
    if (this.keepLiterals)
      this.running = new Set(look.instances.flatMap(({ backends }) => backends.map(({ query }) => query)));
    return this.copy(look, '') as Look;
  }

  private copy(value: unknown, name: string): unknown {
    if (typeof value === 'string') {
      if (name === 'statement') return this.queries.of(value);
      if (name !== 'query') return maskConnectionPasswords(value);
      // What dblink sent is a literal of another statement, and serves only to find the session that runs it.
      if (this.keepLiterals && !this.running.has(value)) return redactKeepingTrace(value);
      return this.queries.of(value);
    }
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map((item) => this.copy(item, name));
    const fields: Record<string, unknown> = { ...value };
    const { process } = value as Partial<Backend>;
    if (name === 'backends' && process?.outside) {
      const programs = programsOf(value as Backend, this.keepLiterals);
      fields.process = { ...process, outside: { ...process.outside, programs } };
    }
    for (const key in fields) fields[key] = this.copy(fields[key], key);
    return fields;
  }
}
