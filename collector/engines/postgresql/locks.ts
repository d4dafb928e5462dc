import { lockObjectOf, type LockObject } from '../../../agent/engines/postgresql/sql/lock-object.js';
import type { Dependency, Lock } from '../../../agent/observation/types.js';
import { hasUnreadLocks, lockGroupsOf, locksOf, wantedLock } from '../../graph/claims.js';
import { ownerOf, targetsOf, type Node } from '../../graph/node.js';
import type { LockKind, LockRules } from '../engine-rules.js';
import { conflicts, LOCK_MODES } from './lock-modes.js';

const KINDS = new Map<string, LockKind>([
  ['transactionid', 'transaction'],
  ['tuple', 'row queue'],
  ['advisory', 'advisory'],
  ['virtualxid', 'presence'],
]);

export const isOwnIdentity = ({ type }: Lock): boolean =>
  /^(virtualxid|transactionid|distributed xid)$/.test(type);

export const stopsWork = ({ type, mode }: Pick<Lock, 'type' | 'mode'>): boolean =>
  type === 'relation' && conflicts(mode, 'RowExclusiveLock');

const isForRows = ({ mode }: Pick<Lock, 'mode'>): boolean => /^Row(Exclusive|Share)Lock$/.test(mode);

/** If it waits for a row: its lock on the table of that row. */
export function tableOfRow(waiter: Node): Lock | undefined {
  if (!/^(tuple|transactionid|spectoken|speculative token)$/.test(wantedLock(waiter)?.type ?? ''))
    return undefined;
  const locks = locksOf(waiter);
  const tables = locks
    .filter((lock) => lock.type === 'relation' && isForRows(lock))
    .map((lock) => ({ lock, object: lockObjectOf(lock) }))
    .filter(({ object }) => !['index', 'sequence', 'view'].includes(object.kind));
  const tuple = locks.find(({ type }) => type === 'tuple');
  if (tuple) {
    const { relation } = lockObjectOf(tuple).ids;
    return tables.find(({ object }) => object.ids.relation === relation)?.lock;
  }
  // The table may be among those that a summary only counts.
  if (lockGroupsOf(waiter).some(isForRows)) return undefined;
  if (tables.length < 2) return tables[0]?.lock;
  // Its transaction has written to several. Of those that its blocker has too, the one that it names first is the best guess.
  const ofBlockers = new Set(
    targetsOf(waiter)
      .flatMap(locksOf)
      .filter(isForRows)
      .map(({ tag }) => tag),
  );
  const shared = tables.filter(({ lock }) => ofBlockers.has(lock.tag));
  const possible = shared.length > 0 ? shared : tables;
  const statement = (ownerOf(waiter).backend?.query ?? '').toLowerCase().split(/[^\p{L}\p{N}_$]+/u);
  const place = ({ object: { relation } }: { object: LockObject }): number =>
    relation ? statement.indexOf(relation.nameInSchema.replaceAll('"', '').toLowerCase()) : -1;
  const named = possible.filter((table) => place(table) >= 0).sort((a, b) => place(a) - place(b));
  return (named[0] ?? possible[0])?.lock;
}

export const LOCK_RULES: LockRules = {
  modes: LOCK_MODES,
  conflicts,
  kindOf: ({ type }) => KINDS.get(type) ?? 'other',
  isOwnIdentity,
  stopsWork,
  // A cluster's coordinator or a session that writes through postgres_fdw may have no transaction id, but it has the table's lock.
  mayHaveWritten: (session) =>
    session.backend.hasTransactionId ||
    hasUnreadLocks(session) ||
    [...locksOf(session).filter(({ granted }) => granted), ...lockGroupsOf(session)].some(
      ({ type, mode }) => type === 'relation' && conflicts(mode, 'ShareLock'),
    ),
  keeperOf: (_graph, holder) => holder,
  // The lock table names one version of a row, or a transaction, and both change at every turn. The table does not.
  subjectOf(waiter) {
    const [lock, table] = [wantedLock(waiter), tableOfRow(waiter)];
    return table
      ? {
          kind: 'rows',
          name: `rows of ${table.object}`,
          table: table.object,
          tableName: lockObjectOf(table).relation?.name,
        }
      : lock && { kind: 'object', name: lock.object };
  },
  // A row's lock is in no list, so the lock on its table stands for it.
  locksOfRow(holder, waiter) {
    const table = tableOfRow(waiter);
    return locksOf(holder).filter((lock) => isForRows(lock) && lock.object === table?.object);
  },
};

/** Those that are known in its database. */
export function dependenciesAround(node: Node): Dependency[] {
  const { dependencies = [] } = node.instance;
  const lock =
    dependencies.length > 0
      ? locksOf(node).find((each) => each.type === 'relation' && lockObjectOf(each).ids.database)
      : undefined;
  const database = lock && lockObjectOf(lock).ids.database;
  return dependencies.filter((each) => each.database === database);
}
