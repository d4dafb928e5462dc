import { InputError } from '../../agent/errors.js';
import type { LockRequest } from '../../agent/holds/hold-schema.js';
import { LOCK_MODES } from '../engines/postgresql/lock-modes.js';
import type { Catalog } from '../../agent/engines/postgresql/sql/catalog.js';
import { entryOf } from './selection.js';

const MODES = Object.fromEntries(LOCK_MODES.map((mode, index) => [mode, index + 1]));
const LOCKABLE: Record<string, string> = { r: 'table', p: 'table', v: 'view' };
const ADVISORY_FUNCTIONS: Record<string, string> = {
  ExclusiveLock: 'pg_advisory_xact_lock',
  ShareLock: 'pg_advisory_xact_lock_shared',
};

/** The statement that takes one lock. With no mode it is the strongest, as in SQL. */
export async function lockStatement(
  catalog: Catalog,
  object: string | bigint[],
  modeName: string | undefined,
): Promise<Pick<LockRequest, 'statement' | 'lock'>> {
  const isRelation = typeof object === 'string';
  const [mode] = entryOf(MODES, modeName ?? (isRelation ? 'AccessExclusiveLock' : 'ExclusiveLock'), '--mode');
  if (!isRelation) {
    if (!ADVISORY_FUNCTIONS[mode])
      throw new InputError('an advisory lock is an ExclusiveLock or a ShareLock');
    const keys = object.map((key) => `'${key}'::${object.length === 2 ? 'int4' : 'int8'}`);
    return {
      statement: `select pg_catalog.${ADVISORY_FUNCTIONS[mode]}(${keys.join(', ')})`,
      lock: `${mode} on advisory lock ${object.length === 2 ? `(${object.join(', ')})` : object[0]}`,
    };
  }
  const { kind, name } = await catalog.relation(object, (await catalog.survey()).database);
  if (!LOCKABLE[kind])
    throw new InputError(`SQL can lock only a table or a view; hold ${name} with --on-release`);
  const words = mode
    .replace(/Lock$/, '')
    .replace(/\B[A-Z]/g, ' $&')
    .toLowerCase();
  return { statement: `lock table ${name} in ${words} mode`, lock: `${mode} on ${LOCKABLE[kind]} ${name}` };
}
