import { distinct, groupBy } from '../../../collections.js';
import type { Backend } from '../../../observation/types.js';
import type { ClientConnection } from '../connect/open.js';
import type { CatalogRead } from './names.js';
import { select } from './session.js';
import type { LockRow, Views } from './views.js';

type Lockers = NonNullable<Backend['rowLockers']>;

const ROWS_READ_PER_LOOK = 16;
const LOCKERS_KEPT = 64;

/** The mode of the tuple lock that goes with each way to lock a row. */
const MEMBER_MODES: Record<string, string> = {
  keysh: 'AccessShareLock',
  sh: 'RowShareLock',
  fornokeyupd: 'ExclusiveLock',
  nokeyupd: 'ExclusiveLock',
  forupd: 'AccessExclusiveLock',
  upd: 'AccessExclusiveLock',
};

interface SharedRow {
  /** Absent for a session that strengthens its own lock on a row: it takes no tuple lock, so its row is unknown. */
  tuple?: LockRow;
  waiters: number[];
  awaited: string;
  /** The transactions that could have locked it, going by their locks on its table. */
  possible: string[];
}

const tableOf = ({ database, relation }: LockRow): string => `${database}/${relation}`;
const keyOf = ({ tuple, awaited, possible }: SharedRow): string =>
  JSON.stringify([tuple && [tableOf(tuple), tuple.page, tuple.tuple], awaited, possible]);

/**
 * A waiter for a row that several transactions have locked shows only one of them at a time. The others are in
 * the row's multixact, which is read once, and only where the lock table shows that there can be one.
 */
export class RowLockers {
  /** Undefined until the row has been waited for in two looks, and null if it could not be read. */
  private readonly known = new Map<string, Lockers | null | undefined>();

  private rows: SharedRow[] = [];

  /** Takes note of a look's locks, and returns the reads that they call for. */
  note({ locks, summary }: Pick<Views, 'locks' | 'summary'>): CatalogRead {
    const { known } = this;
    const rows = (this.rows = sharedRows(locks));
    const [before, keys] = [new Set(known.keys()), new Set(rows.map(keyOf))];
    for (const key of before) if (!keys.has(key)) known.delete(key);
    for (const key of keys) if (!before.has(key)) known.set(key, undefined);
    // Our read would join the queue for such a table.
    const closed = new Set(
      (rows.length > 0 ? locks : [])
        .filter(({ locktype, mode }) => locktype === 'relation' && mode === 'AccessExclusiveLock')
        .map(tableOf),
    );
    const unread = rows
      .filter((row): row is Required<SharedRow> => row.tuple !== undefined && !closed.has(tableOf(row.tuple)))
      // Only a look that has read a large lock table knows that the row's table is open, and the next is far off.
      .filter((row) => (summary?.isFresh ?? before.has(keyOf(row))) && known.get(keyOf(row)) === undefined)
      .slice(0, ROWS_READ_PER_LOOK);
    return async (inDatabase) => {
      for (const [database, same] of groupBy(unread, ({ tuple }) => tuple.database!)) {
        for (const row of same) known.set(keyOf(row), null);
        await inDatabase(database, async (connection) => {
          for (const row of same) known.set(keyOf(row), await readLockers(connection, row));
        });
      }
    };
  }

  /** Of a row that has not been read, these are all who may have locked it, in an `unknown` mode. */
  byWaiter(): Record<number, Lockers> {
    return Object.fromEntries(
      this.rows.flatMap((row) => {
        const lockers = this.known.get(keyOf(row)) ?? row.possible.map((xid) => ({ xid, mode: 'unknown' }));
        return row.waiters.map((pid) => [pid, lockers.slice(0, LOCKERS_KEPT)]);
      }),
    );
  }
}

function sharedRows(locks: LockRow[]): SharedRow[] {
  const waits = locks.filter(({ locktype, granted }) => locktype === 'transactionid' && !granted);
  // Locks on a row can be shared only by way of a SELECT … FOR, as foreign keys do, and that takes this mode.
  const sharing =
    waits.length > 0
      ? locks.filter(({ locktype, mode }) => locktype === 'relation' && mode === 'RowShareLock')
      : [];
  if (sharing.length === 0) return [];
  const xidLocks = locks.filter(({ locktype, granted }) => locktype === 'transactionid' && granted);
  const xidOf = new Map(xidLocks.map((row) => [row.virtualtransaction, row.transactionid]));
  const transactionOf = new Map(xidLocks.map((row) => [row.transactionid, row.virtualtransaction]));
  const [sharersOf, sharedBy] = [groupBy(sharing, tableOf), groupBy(sharing, ({ pid }) => pid)];
  const writersOf = groupBy(
    locks.filter(({ locktype, mode }) => locktype === 'relation' && mode === 'RowExclusiveLock'),
    tableOf,
  );
  const tuples = locks.filter(({ locktype }) => locktype === 'tuple');
  const tupleOf = new Map(tuples.filter(({ granted }) => granted).map((row) => [row.pid, row]));
  const rowOf = (row: LockRow): string => `${tableOf(row)}/${row.page}/${row.tuple}`;
  const queues = groupBy(tuples, rowOf);

  return waits.flatMap(({ pid, transactionid, virtualtransaction }) => {
    const tuple = tupleOf.get(pid);
    const queue = (tuple && queues.get(rowOf(tuple))) ?? [];
    const holder = transactionOf.get(transactionid);
    const isHolder = (row: LockRow): boolean => row.virtualtransaction === holder;
    // Only a DELETE and the like conflict with the key-share locks that can stand beside a writer's.
    const needsAll = !tuple || queue.some(({ mode }) => mode === 'AccessExclusiveLock');
    const others = (tuple ? [tuple] : (sharedBy.get(pid) ?? [])).map(tableOf).flatMap((table) => {
      const [sharers, writers] = [sharersOf.get(table) ?? [], writersOf.get(table) ?? []];
      if (sharers.some(isHolder)) return needsAll ? [...sharers, ...writers] : sharers;
      return needsAll && writers.some(isHolder) ? sharers : [];
    });
    // Whoever is in the row's queue has no lock on it yet.
    const queued = new Set([virtualtransaction, holder, ...queue.map((row) => row.virtualtransaction)]);
    const possible = distinct(
      others.flatMap((row) =>
        queued.has(row.virtualtransaction) ? [] : (xidOf.get(row.virtualtransaction) ?? []),
      ),
    ).sort();
    const waiters = (tuple ? queue : [{ pid }]).flatMap((row) => row.pid ?? []);
    return possible.length > 0 && transactionid ? { tuple, waiters, awaited: transactionid, possible } : [];
  });
}

/** Null if the role may not read the table, or the answer does not fit the wait. */
async function readLockers(
  connection: ClientConnection,
  { tuple, awaited }: Required<SharedRow>,
): Promise<Lockers | null> {
  const { relation, page, tuple: item } = tuple;
  const [[table]] = await select<[{ name: string; span: number }]>(
    connection,
    `select oid::regclass::text as name, mxid_age(relminmxid) as span from pg_class
      where oid = ${relation} and has_table_privilege(oid, 'select') and has_schema_privilege(relnamespace, 'usage')
        and not row_security_active(oid)`,
  );
  if (!table) return null;
  // Nothing in SQL tells a multixact's id from a transaction's, and asking about one out of range is an error.
  const [, rows] = await select<[object, { xmax: string; xid: string | null; mode: string; open: boolean }]>(
    connection,
    'set local enable_seqscan = off',
    `select locked.xmax::text, member.xid::text, member.mode,
        txid_status(next + ((member.xid::text::bigint - next) << 32 >> 32)) = 'in progress' as open
      from only ${table.name} as locked
        cross join txid_snapshot_xmax(txid_current_snapshot()) as next
        left join pg_get_multixact_members(
          case when mxid_age(locked.xmax) between 1 and ${table.span} then locked.xmax end) as member on true
      where locked.ctid = '(${page},${item})'`,
  );
  if (!rows.some(({ xid }) => xid === awaited)) return rows[0]?.xmax === awaited ? [] : null;
  return rows.flatMap(({ open, xid, mode }) =>
    open && xid ? { xid, mode: MEMBER_MODES[mode] ?? 'unknown' } : [],
  );
}
