/** Statements in the forms that hold others up less. */
import type { AlterTableCmd, Constraint, RangeVar } from 'libpg-query';
import type { Measure } from '../../../text/measures.js';
import { quoteIdentifier, quoteName } from '../sql/identifiers.js';
import { ParsedStatement } from '../sql/parser.js';
import {
  addedConstraintOf,
  changesOf,
  functionsIn,
  hasOption,
  lockingSelectsIn,
  partOf,
  relationsIn,
  stringsOf,
} from '../sql/trees.js';

/** What is known of where a statement runs. */
export interface Venue {
  /** Of PostgreSQL. Infinity if it is not known. */
  version: number;
  /** Its table is known to be partitioned. */
  isPartitioned?: boolean;
}

const MOST_NAME_CHARACTERS = 50;

const rewritten = (text: string, ...sql: string[]): Measure => ({ text, sql, isRewritten: true });
const OUTSIDE_A_TRANSACTION = 'outside a transaction';

/** One that waits for its table, and then works on it, without stopping reads or writes. It needs no lock_timeout. */
export function concurrentFormOf(
  statement: ParsedStatement,
  { version, isPartitioned }: Venue,
): Measure | undefined {
  const { tree } = statement;
  const [index, drop, reindex] = [
    partOf(tree, 'IndexStmt'),
    partOf(tree, 'DropStmt'),
    partOf(tree, 'ReindexStmt'),
  ];
  const [refresh, vacuum] = [partOf(tree, 'RefreshMatViewStmt'), partOf(tree, 'VacuumStmt')];
  const concurrently = (text: string, after: RegExp): Measure =>
    rewritten(text, statement.replacing(after, '$& CONCURRENTLY'));

  if (index && !index.concurrent)
    return isPartitioned
      ? {
          text: 'Run CREATE INDEX CONCURRENTLY on each partition first. The same CREATE INDEX on the partitioned table then only attaches those',
        }
      : concurrently(`Build the index without stopping writes, ${OUTSIDE_A_TRANSACTION}`, /^index$/i);
  if (
    drop?.removeType === 'OBJECT_INDEX' &&
    !drop.concurrent &&
    drop.objects?.length === 1 &&
    drop.behavior !== 'DROP_CASCADE' &&
    !isPartitioned
  )
    return concurrently(
      `Drop the index without stopping reads or writes, ${OUTSIDE_A_TRANSACTION}`,
      /^index$/i,
    );
  if (reindex && reindex.kind !== 'REINDEX_OBJECT_SYSTEM' && !hasOption(reindex.params, 'concurrently'))
    return concurrently(
      `Rebuild without stopping reads or writes, ${OUTSIDE_A_TRANSACTION}`,
      /^(index|table|schema|database)$/i,
    );
  if (refresh && !refresh.concurrent && !refresh.skipData)
    return concurrently(
      'Refresh the view without stopping its readers, which needs a unique index on it',
      /^view$/i,
    );
  if (vacuum && hasOption(vacuum.options, 'full'))
    return rewritten(
      'Use a plain VACUUM, which stops nobody. It frees the space for the table, but does not shrink its file',
      `VACUUM ${relationsIn(tree).map(quoteName).join(', ')}`.trim(),
    );

  const [change, another] = changesOf(tree);
  const detach = change?.subtype === 'AT_DetachPartition' && partOf(change.def, 'PartitionCmd');
  return detach && !detach.concurrent && !another && version >= 140000
    ? rewritten(
        `Unless the table has a default partition, detach without stopping reads or writes, ${OUTSIDE_A_TRANSACTION}`,
        `${statement.text} CONCURRENTLY`,
      )
    : undefined;
}

/** One that still needs its strong lock, but not while it reads the whole table. */
export function briefFormOf(statement: ParsedStatement, venue: Venue): Measure | undefined {
  const relation = partOf(statement.tree, 'AlterTableStmt')?.relation;
  const changes = changesOf(statement.tree);
  const forms = relation
    ? changes.flatMap((change) => stepsFor(statement, relation, change, venue) ?? [])
    : [];
  const [form] = forms;
  if (!form || changes.length === 1) return form;
  return {
    text: 'Make each change a statement of its own. Add a constraint NOT VALID and then VALIDATE it, and build a key CONCURRENTLY',
  };
}

function stepsFor(
  statement: ParsedStatement,
  relation: RangeVar,
  change: AlterTableCmd,
  { version, isPartitioned }: Venue,
): Measure | undefined {
  const table = quoteName(relation);
  const alter = `ALTER TABLE ${table}`;
  const nameFrom = (...parts: (string | undefined)[]): string =>
    quoteIdentifier(
      [[relation.relname, ...parts.slice(0, -1)].join('_').slice(0, MOST_NAME_CHARACTERS), parts.at(-1)].join(
        '_',
      ),
    );
  const inTurn = (text: string, ...sql: string[]): Measure =>
    rewritten(`${text}, with each statement in a transaction of its own`, ...sql);

  if (change.subtype === 'AT_SetNotNull') {
    const [column, check] = [quoteIdentifier(change.name ?? ''), nameFrom(change.name, 'not_null_check')];
    return inTurn(
      'Prove that the column has no nulls without stopping reads or writes',
      `${alter} ADD CONSTRAINT ${check} CHECK (${column} IS NOT NULL) NOT VALID`,
      `${alter} VALIDATE CONSTRAINT ${check}`,
      statement.text,
      `${alter} DROP CONSTRAINT ${check}`,
    );
  }
  const constraint = addedConstraintOf(change);
  if (!constraint) return undefined;
  const { contype, conname, location = 0 } = constraint;
  const named = (...parts: string[]): string => (conname ? quoteIdentifier(conname) : nameFrom(...parts));
  const isKey = contype === 'CONSTR_FOREIGN';
  if (
    (isKey || contype === 'CONSTR_CHECK') &&
    !constraint.skip_validation &&
    !(isKey && isPartitioned && version < 180000)
  ) {
    const name = named(...stringsOf(constraint.fk_attrs), isKey ? 'fkey' : 'check');
    const head = `${statement.between(0, location)}${conname ? '' : ` CONSTRAINT ${name}`}`;
    return inTurn(
      'Check the rows without stopping writes',
      `${head} ${statement.between(location)} NOT VALID`,
      `${alter} VALIDATE CONSTRAINT ${name}`,
    );
  }
  if (!isPlainKey(constraint) || isPartitioned) return undefined;
  const [columns, isPrimary] = [stringsOf(constraint.keys), contype === 'CONSTR_PRIMARY'];
  const name = isPrimary ? named('pkey') : named(...columns, 'key');
  return inTurn(
    "Build the key's index without stopping reads or writes",
    `CREATE UNIQUE INDEX CONCURRENTLY ${name} ON ${table} (${columns.map(quoteIdentifier).join(', ')})`,
    `${alter} ADD CONSTRAINT ${name} ${isPrimary ? 'PRIMARY KEY' : 'UNIQUE'} USING INDEX ${name}`,
  );
}

/** It has no clause that the index would have to repeat. */
const isPlainKey = (constraint: Constraint): boolean =>
  /UNIQUE|PRIMARY/.test(constraint.contype ?? '') &&
  Object.keys(constraint).every((field) => /^(contype|conname|keys|location)$/.test(field));

/** For a statement that has its strong lock, and is still at work. */
export function adviceOnRewrite({ tree }: Pick<ParsedStatement, 'tree'>): Measure | undefined {
  const changes = changesOf(tree);
  if (changes.some(({ subtype }) => subtype === 'AT_AlterColumnType'))
    return {
      text: 'A change of type rewrites the table under its lock. Add a column of the new type, fill it in batches, and then swap the two',
    };
  const computesDefault = ({ subtype, def }: AlterTableCmd): boolean =>
    subtype === 'AT_AddColumn' && def !== undefined && functionsIn(def).length > 0;
  return changes.some(computesDefault)
    ? {
        text: 'A default that differs from row to row rewrites the table under its lock. Add the column without it, then set the default, and fill the old rows in batches',
      }
    : undefined;
}

/** The only locking clause of a statement, if it is a plain FOR UPDATE that waits. */
function forUpdateIn({ tree }: ParsedStatement): { hasLimit: boolean } | undefined {
  const [select, another] = lockingSelectsIn(tree);
  const [clause, second] = (select?.lockingClause ?? []).map((each) => partOf(each, 'LockingClause'));
  const isPlain =
    /UPDATE$/.test(clause?.strength ?? '') && clause?.waitPolicy === 'LockWaitBlock' && !clause.lockedRels;
  return isPlain && !another && !second ? { hasLimit: select?.limitCount !== undefined } : undefined;
}

export const skippingFormOf = (statement: ParsedStatement): Measure | undefined =>
  forUpdateIn(statement)?.hasLimit
    ? rewritten(
        'If any row will do, as in a queue of jobs, pass over those that are locked',
        statement.replacing(/^update$/i, '$& SKIP LOCKED', /^(for|key)$/i),
      )
    : undefined;

export function keySharingFormOf(statement: ParsedStatement): Measure | undefined {
  const sql = statement.replacing(/^update$/i, 'NO KEY $&', /^for$/i);
  return forUpdateIn(statement) && sql !== statement.text
    ? rewritten("Unless the row's key will change, lock it so that foreign keys can still check it", sql)
    : undefined;
}

export function tryingFormOf(statement: ParsedStatement): Measure | undefined {
  const sql = statement.replacing(/^pg_(?=advisory_(xact_)?lock(_shared)?$)/i, 'pg_try_');
  return sql === statement.text
    ? undefined
    : rewritten('Ask for the lock without waiting, and try again later if the answer is false', sql);
}
