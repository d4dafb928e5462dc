import { InputError } from '../../agent/errors.js';
import { conflicts, LOCK_MODES } from '../engines/postgresql/lock-modes.js';
import { maskPasswords } from '../text/redact.js';
import { DML_CLASSES, mustSerialise, type DmlClass } from './dml.js';
import type { Setup } from './setups.js';

export interface Statement {
  name: string;
  /** The strongest lock on its table; null where the engine has no such statement. */
  modes: Record<Setup, string | null>;
  /** It locks or writes rows, so it can also wait for another that has the same rows. */
  takesRows?: boolean;
  dml?: DmlClass;
}

const [ACCESS_SHARE, ROW_SHARE, ROW_EXCLUSIVE, SHARE_UPDATE, SHARE, SHARE_ROW, EXCLUSIVE, ACCESS_EXCLUSIVE] =
  LOCK_MODES as [string, string, string, string, string, string, string, string];

const modes = (
  postgresql: string,
  off: string | null = postgresql,
  on = off,
  appendOptimized = off,
): Statement['modes'] => ({
  postgresql,
  'greenplum-detector-off': off,
  'greenplum-detector-on': on,
  'greenplum-append-optimized': appendOptimized,
});
const onHeapOnly = (mode: string): Statement['modes'] => modes(mode, mode, mode, null);
const WRITES = modes(ROW_EXCLUSIVE, EXCLUSIVE, ROW_EXCLUSIVE);

/** The first pattern that fits a statement names it. */
const KNOWN: [name: string, pattern: RegExp, modes: Statement['modes'], takesRows?: boolean][] = [
  ['SELECT FOR UPDATE', /^select\b.* for (no key )?update\b/, modes(ROW_SHARE, EXCLUSIVE), true],
  ['SELECT FOR SHARE', /^select\b.* for (key )?share\b/, modes(ROW_SHARE), true],
  ['SELECT', /^select\b/, modes(ACCESS_SHARE)],
  ['COPY TO', /^copy (\S+ )?(\([^()]*\) )?to\b/, modes(ACCESS_SHARE)],
  ['COPY FROM', /^copy (\S+ )?(\([^()]*\) )?from\b/, modes(ROW_EXCLUSIVE), true],
  ['INSERT', /^insert\b/, modes(ROW_EXCLUSIVE), true],
  ['UPDATE', /^update\b/, WRITES, true],
  ['DELETE', /^delete\b/, WRITES, true],
  ['MERGE', /^merge\b/, modes(ROW_EXCLUSIVE, null), true],
  ['ANALYZE', /^analy[sz]e\b/, modes(SHARE_UPDATE)],
  ['VACUUM FULL', /^vacuum ?(\([^)]*)?\bfull\b(?! (false|off|0))/, modes(ACCESS_EXCLUSIVE)],
  ['VACUUM', /^vacuum\b/, modes(SHARE_UPDATE)],
  ['CREATE INDEX CONCURRENTLY', /^create (unique )?index concurrently\b/, modes(SHARE_UPDATE, null)],
  ['CREATE INDEX', /^create (unique )?index\b/, modes(SHARE)],
  ['REINDEX CONCURRENTLY', /^reindex\b.* concurrently\b/, modes(SHARE_UPDATE, null)],
  ['REINDEX', /^reindex\b/, modes(SHARE)],
  ['DROP INDEX CONCURRENTLY', /^drop index concurrently\b/, modes(SHARE_UPDATE, null)],
  ['DROP INDEX', /^drop index\b/, modes(ACCESS_EXCLUSIVE)],
  ['CREATE TRIGGER', /^create (or replace )?(constraint )?trigger\b/, modes(SHARE_ROW, ACCESS_EXCLUSIVE)],
  [
    'ALTER TABLE VALIDATE CONSTRAINT',
    /^alter table [^,]*\bvalidate constraint\b[^,]*$/,
    onHeapOnly(SHARE_UPDATE),
  ],
  ['ALTER TABLE SET STATISTICS', /^alter table [^,]*\bset statistics\b[^,]*$/, modes(SHARE_UPDATE)],
  [
    'ALTER TABLE ADD FOREIGN KEY',
    /^alter table (\S+ )?add (constraint \S+ )?foreign key\b(?!.*, ?(add|drop|alter) )/,
    modes(SHARE_ROW, ACCESS_EXCLUSIVE),
  ],
  ['ALTER TABLE', /^alter table\b/, modes(ACCESS_EXCLUSIVE)],
  ['REFRESH MATERIALIZED VIEW CONCURRENTLY', /^refresh materialized view concurrently\b/, modes(EXCLUSIVE)],
  ['REFRESH MATERIALIZED VIEW', /^refresh\b/, modes(ACCESS_EXCLUSIVE)],
  ['CLUSTER', /^cluster\b/, onHeapOnly(ACCESS_EXCLUSIVE)],
  ['TRUNCATE', /^truncate\b/, modes(ACCESS_EXCLUSIVE)],
  ['DROP TABLE', /^drop table\b/, modes(ACCESS_EXCLUSIVE)],
  ['LOCK TABLE', /^lock\b/, modes(ACCESS_EXCLUSIVE)],
];

export const STATEMENTS: Statement[] = KNOWN.map(([name, , taken, takesRows]) => ({
  name,
  modes: taken,
  takesRows,
}));

/** Forms of ALTER TABLE whose lock depends on the version or on the options. */
const VARIES =
  /^alter table .*\b((at|de)tach partition|(en|dis)able (\w+ )?trigger|cluster on|without cluster|(re)?set ?\()/;

const lettersOf = (text: string): string => text.toLowerCase().replace(/[^a-z]|lock$/g, '');

/** A lock mode, a class of DML, or a statement by its name or its SQL. */
export function statementOf(text: string): Statement {
  const sql = text
    .replace(/'[^']*'|"[^"]*"|--.*|\/\*[^]*?\*\//g, (token) => (/^['"]/.test(token) ? 'x' : ' '))
    .toLowerCase()
    .replace(/[\s_-]+/g, (gap) => (/\s/.test(gap) || !/\s/.test(text) ? ' ' : gap))
    .trim()
    .replace(/ ?;$/, '');
  const wanted = lettersOf(/^lock .*\bin ([a-z ]+) mode\b/.exec(sql)?.[1] ?? sql);
  const mode = LOCK_MODES.find((candidate) => lettersOf(candidate.replace(/Lock$/, '')) === wanted);
  if (mode) return { name: mode, modes: modes(mode) };
  const dml = DML_CLASSES.find((name) => [name, name.replace(' a ', ' ')].map(lettersOf).includes(wanted));
  if (dml) return { name: dml, modes: WRITES, takesRows: true, dml };
  if (sql.includes(';')) throw new InputError('give one statement in each argument');
  const statement = VARIES.test(sql)
    ? undefined
    : STATEMENTS[KNOWN.findIndex(([, pattern]) => pattern.test(sql))];
  if (statement) return statement;
  throw new InputError(
    `"${maskPasswords(text).slice(0, 60)}" is not a lock mode or a statement whose lock is known; waitgraph locks lists them`,
  );
}

export interface Comparison {
  first: Statement;
  second: Statement;
  /** `blocks` is null where the engine lacks one of them. */
  answers: { setup: Setup; modes: (string | null)[]; blocks: boolean | null }[];
  /** For two classes of DML. */
  mustSerialise: boolean | null;
}

export function compare(first: Statement, second: Statement, setups: Setup[]): Comparison {
  const answers = setups.map((setup) => {
    const [a, b] = [first.modes[setup], second.modes[setup]];
    return { setup, modes: [a, b], blocks: a && b ? conflicts(a, b) : null };
  });
  const isSerialised = first.dml && second.dml ? mustSerialise(first.dml, second.dml) : null;
  return { first, second, answers, mustSerialise: isSerialised };
}
