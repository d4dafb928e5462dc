/** What MariaDB's locks are on. A lock's `tag` and `object` are made here, and only here are they read back. */
import type { Lock } from '../../observation/types.js';

export type LockObject = Pick<Lock, 'tag' | 'type' | 'object'>;

/** InnoDB's, whose queues are in the order of arrival. */
const INNODB_TYPES = ['row', 'gap', 'unique key', 'InnoDB table'] as const;
export const isInnodbLock = ({ type }: Pick<Lock, 'type'>): boolean =>
  (INNODB_TYPES as readonly string[]).includes(type);

export const inQuotes = (name: string): string => `\`${name.replaceAll('`', '``')}\``;
const quoted = (name: string): string => (/^[\w$]+$/.test(name) ? name : inQuotes(name));
export const qualified = (...names: (string | null | undefined)[]): string =>
  names.flatMap((name) => (name ? quoted(name) : [])).join('.');

export const unquoted = (word: string): string =>
  word.startsWith('`') ? word.slice(1, -1).replaceAll('``', '`') : word;

const NAME = '`(?:[^`]|``)+`|[^`.]+';
const TABLE = new RegExp(`^(?:(${NAME})\\.)?(${NAME})$`);

/** Reads `database.table`, or `table` alone. Both are missing if it is neither. */
export function partsOf(name: string): { database: string | undefined; table: string | undefined } {
  const [, database, table] = TABLE.exec(name) ?? [];
  return { database: database && unquoted(database), table: table && unquoted(table) };
}

/** As InnoDB writes it: in quotes, and perhaps with its partition after it. */
export const tableNamedIn = (text: string): string =>
  qualified(...(text.match(/`(?:[^`]|``)*`/g) ?? []).slice(0, 2).map(unquoted)) || text;

/** `kind` is `table`, `schema`, `stored function` and so on. The name is missing where no statement gives it. */
export const metadataObject = (kind: string, name: string | undefined): LockObject => ({
  tag: `${kind}/${name ?? ''}`,
  type: kind,
  object: name ? `${kind} ${name}` : `a ${kind}`,
});

export const BACKUP_LOCK: LockObject = { tag: 'backup/lock', type: 'backup', object: 'the backup lock' };

export const userLock = (name: string | undefined): LockObject => ({
  ...metadataObject('user lock', name === undefined ? name : `'${name}'`),
});

/** The table locks of MyISAM and Aria, and the flush of a table, which no view lists. */
export const unlistedObject = (type: 'table level' | 'flush', table: string | undefined): LockObject => ({
  tag: `${type}/${table ?? ''}`,
  type,
  object: `${type === 'flush' ? 'the open copies' : 'the rows'} of ${table ? `table ${table}` : 'a table'}`,
});

/** `place` tells one record from another. No key is named, since it is the user's data. */
export function innodbObject(
  type: (typeof INNODB_TYPES)[number],
  place: string,
  table: string,
  index: string | null,
): LockObject {
  const inIndex = `${index && index !== 'PRIMARY' ? `index ${quoted(index)} of ` : ''}table ${table}`;
  const object = {
    row: `a row of table ${table}`,
    gap: `a gap in ${inIndex}`,
    // InnoDB shows the check of a foreign key as it does that of a duplicate.
    'unique key': `a key of ${inIndex}`,
    'InnoDB table': `table ${table} in InnoDB`,
  }[type];
  return { tag: `${place}/${table}`, type, object };
}

/** The name of its table, schema or the like. Empty if it is not known. */
export const nameIn = ({ tag }: Pick<Lock, 'tag'>): string => tag.slice(tag.indexOf('/') + 1);
