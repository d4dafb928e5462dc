import { InputError } from '../../agent/errors.js';
import { conflicts, LOCK_MODES } from '../engines/postgresql/lock-modes.js';
import { ParsedStatement, statementsIn } from '../engines/postgresql/sql/parser.js';
import { nameOfStatement } from '../engines/postgresql/sql/statement-names.js';
import { partOf } from '../engines/postgresql/sql/trees.js';
import { maskPasswords, redactLiterals } from '../text/redact.js';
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

const KNOWN: [name: string, modes: Statement['modes'], takesRows?: boolean][] = [
  ['SELECT FOR UPDATE', modes(ROW_SHARE, EXCLUSIVE), true],
  ['SELECT FOR SHARE', modes(ROW_SHARE), true],
  ['SELECT', modes(ACCESS_SHARE)],
  ['COPY TO', modes(ACCESS_SHARE)],
  ['COPY FROM', modes(ROW_EXCLUSIVE), true],
  ['INSERT', modes(ROW_EXCLUSIVE), true],
  ['UPDATE', WRITES, true],
  ['DELETE', WRITES, true],
  ['MERGE', modes(ROW_EXCLUSIVE, null), true],
  ['ANALYZE', modes(SHARE_UPDATE)],
  ['VACUUM FULL', modes(ACCESS_EXCLUSIVE)],
  ['VACUUM', modes(SHARE_UPDATE)],
  ['CREATE INDEX CONCURRENTLY', modes(SHARE_UPDATE, null)],
  ['CREATE INDEX', modes(SHARE)],
  ['REINDEX CONCURRENTLY', modes(SHARE_UPDATE, null)],
  ['REINDEX', modes(SHARE)],
  ['DROP INDEX CONCURRENTLY', modes(SHARE_UPDATE, null)],
  ['DROP INDEX', modes(ACCESS_EXCLUSIVE)],
  ['CREATE TRIGGER', modes(SHARE_ROW, ACCESS_EXCLUSIVE)],
  ['ALTER TABLE VALIDATE CONSTRAINT', onHeapOnly(SHARE_UPDATE)],
  ['ALTER TABLE SET STATISTICS', modes(SHARE_UPDATE)],
  ['ALTER TABLE ADD FOREIGN KEY', modes(SHARE_ROW, ACCESS_EXCLUSIVE)],
  ['ALTER TABLE', modes(ACCESS_EXCLUSIVE)],
  ['REFRESH MATERIALIZED VIEW CONCURRENTLY', modes(EXCLUSIVE)],
  ['REFRESH MATERIALIZED VIEW', modes(ACCESS_EXCLUSIVE)],
  ['CLUSTER', onHeapOnly(ACCESS_EXCLUSIVE)],
  ['TRUNCATE', modes(ACCESS_EXCLUSIVE)],
  ['DROP TABLE', modes(ACCESS_EXCLUSIVE)],
  ['LOCK TABLE', modes(ACCESS_EXCLUSIVE)],
];

export const STATEMENTS: Statement[] = KNOWN.map(([name, taken, takesRows]) => ({
  name,
  modes: taken,
  takesRows,
}));

const lettersOf = (text: string): string => text.toLowerCase().replace(/[^a-z]|lock$/g, '');
const named = (name: string | undefined): Statement | undefined =>
  STATEMENTS.find((each) => each.name === name);
const ofMode = (mode: string): Statement => ({ name: mode, modes: modes(mode) });

function statementFrom({ tree, text }: ParsedStatement): Statement | undefined {
  const mode = LOCK_MODES[(partOf(tree, 'LockStmt')?.mode ?? 0) - 1];
  return mode && /\bmode\b/i.test(text) ? ofMode(mode) : named(nameOfStatement(tree));
}

/** The strongest lock that a text takes on a table in PostgreSQL, as far as that is known. */
export function modeOfSql(sql: string): string | undefined {
  const taken = statementsIn(sql).map((statement) => statementFrom(statement)?.modes.postgresql);
  return LOCK_MODES.findLast((mode) => taken.includes(mode));
}

/** For a name, a statement that is not spelt out, or one in Greenplum's own syntax: the longest name whose words it has. */
function statementNamedIn(text: string): Statement | undefined {
  const words: string[] =
    redactLiterals(text)
      .toUpperCase()
      .replace('ANALYSE', 'ANALYZE')
      .match(/[A-Z]+/g) ?? [];
  if (words[0] === 'ALTER' && /\b((AT|DE)TACH|(EN|DIS)ABLE|CLUSTER|RESET)\b|\bSET ?\(/i.test(text))
    return undefined;
  const fits = ({ name }: Statement): boolean => {
    const [verb, ...rest] = name.split(' ');
    return (
      verb === words[0] &&
      (/^(LOCK|REFRESH)$/.test(verb ?? '') ? rest.slice(2) : rest).every((word) => words.includes(word))
    );
  };
  return STATEMENTS.filter(fits).sort((a, b) => b.name.length - a.name.length)[0];
}

/** A lock mode, a class of DML, or a statement by its name or its SQL. The parser must be loaded. */
export function statementOf(text: string): Statement {
  const wanted = lettersOf(/^\s*lock .*\bin ([a-z ]+) mode\b/i.exec(text)?.[1] ?? text);
  const mode = LOCK_MODES.find((candidate) => lettersOf(candidate.replace(/Lock$/, '')) === wanted);
  if (mode) return ofMode(mode);
  const dml = DML_CLASSES.find((name) => [name, name.replace(' a ', ' ')].map(lettersOf).includes(wanted));
  if (dml) return { name: dml, modes: WRITES, takesRows: true, dml };
  const [first, second] = statementsIn(text);
  if (second || (!first && /;\s*\S/.test(redactLiterals(text))))
    throw new InputError('give one statement in each argument');
  const statement = first ? statementFrom(first) : statementNamedIn(text);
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
