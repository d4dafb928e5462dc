import type { WrittenName } from './trees.js';

/** PostgreSQL's reserved words, with those that may name only a function or a type. */
const RESERVED = new Set(
  `all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate collation column
  concurrently constraint create cross current_catalog current_date current_role current_schema current_time current_timestamp
  current_user default deferrable desc distinct do else end except false fetch for foreign freeze from full grant group having
  ilike in initially inner intersect into is isnull join lateral leading left like limit localtime localtimestamp natural not
  notnull null offset on only or order outer overlaps placing primary references returning right select session_user similar some
  symmetric system_user table tablesample then to trailing true union unique user using variadic verbose when where window with`.split(
    /\s+/,
  ),
);

/** What a terminal or a report would alter. */
const FRAGILE = /[\p{C}\p{Zl}\p{Zp}]|(?<= ) |[^\S ]/u;
const ESCAPED = new RegExp(`\\\\|${FRAGILE.source}`, 'gu');
const hex = (character: string, digits: number): string =>
  character.codePointAt(0)!.toString(16).padStart(digits, '0');

/** Both are escaped, so that they survive being shown and pasted. */
export function quoteLiteral(text: string): string {
  const quoted = text.replaceAll("'", "''");
  const escaped = quoted.replace(ESCAPED, (character) =>
    character.length > 1 ? `\\U${hex(character, 8)}` : `\\u${hex(character, 4)}`,
  );
  return escaped === quoted ? `'${quoted}'` : `E'${escaped}'`;
}

export function quoteIdentifier(name: string): string {
  if (/^[a-z_][a-z\d_]*$/.test(name) && !RESERVED.has(name)) return name;
  const quoted = `"${name.replaceAll('"', '""')}"`;
  return FRAGILE.test(name)
    ? `U&${quoted.replace(ESCAPED, (character) => `\\+${hex(character, 6)}`)}`
    : quoted;
}

/** The parts of a name that the server has quoted. */
export const unquoted = (name: string): string[] =>
  Array.from(
    name.matchAll(/"((?:[^"]|"")*)"|[^."]+/g),
    ([whole, inner]) => inner?.replaceAll('""', '"') ?? whole,
  );

/** A name that the server has quoted, fit for a command. */
export const requoted = (name: string): string => unquoted(name).map(quoteIdentifier).join('.');

export const quoteName = ({ schemaname, relname }: WrittenName): string =>
  [schemaname, relname].flatMap((part) => (part ? quoteIdentifier(part) : [])).join('.');

/** With no schema written, any schema fits. */
export function isAmong(name: string, written: WrittenName[]): boolean {
  const [schema, relation] = unquoted(name);
  return written.some(({ schemaname = schema, relname }) => relname === relation && schemaname === schema);
}
