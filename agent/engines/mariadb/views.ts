/** The statements of a look. `PROCESS` is enough for all but those on `performance_schema`. */
import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { select, type Session } from './session.js';
import type { Threads } from './threads.js';

/** InnoDB copies its lock tables anew only when nobody has read them for 100 ms. */
const CACHE_REST_MILLIS = 110;
/**
 * InnoDB stops all locking while it copies its tables, for a time that grows with the square of a queue's length.
 * One queue of this many takes most of a second, and one of 1,800 takes several and does not fit the copy.
 */
export const MOST_ROW_WAITERS = 1000;
const TRIES_FOR_A_FRESH_COPY = 4;

export interface TransactionRow {
  /** 0 for one that has no session. */
  thread: number;
  /** `0` until it writes or takes an exclusive lock. */
  id: string;
  state: string;
  /** To the second. */
  startedAt: number;
  wantedLock: string | null;
  /** To the second. */
  waitStartedAt: number | null;
  operation: string | null;
  lockCount: number;
  rowsModified: number;
  /** It is a single statement that only reads. */
  isPlainRead: number;
  isThisRead: number | null;
}

export interface InnodbLockRow {
  id: string;
  transaction: string;
  mode: string;
  type: string;
  tableName: string;
  indexName: string | null;
}

export interface Views extends Threads {
  rowWaiters: number;
  status: Map<string, number>;
  /** With the time that the server took over them. Undefined if they were not read, or were an old copy. */
  innodb: { transactions: TransactionRow[]; locks: InnodbLockRow[]; millis: number } | undefined;
}

const STATUS = `SELECT VARIABLE_NAME AS name, VARIABLE_VALUE AS value FROM information_schema.GLOBAL_STATUS
  WHERE VARIABLE_NAME IN ('COM_LOCK_TABLES', 'COM_UNLOCK_TABLES', 'COM_HA_OPEN', 'COM_BACKUP_LOCK',
    'INNODB_DEADLOCKS', 'INNODB_ROW_LOCK_CURRENT_WAITS', 'RPL_SEMI_SYNC_MASTER_CLIENTS', 'WSREP_CLUSTER_SIZE')`;

/**
 * Our own transaction is in the copy, with the statement that it then ran. So the copy was made for this read if that has
 * `mark`. Under READ COMMITTED the transaction has no snapshot, and holds back nothing.
 */
const innodbTables = (mark: string): string[] => [
  'SET @began = UNIX_TIMESTAMP(NOW(6)) * 1000',
  'START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT',
  `SELECT trx_mysql_thread_id = CONNECTION_ID() AND trx_query LIKE '%${mark}%' AS isThisRead, trx_mysql_thread_id AS thread,
    CAST(trx_id AS CHAR) AS id, trx_state AS state, UNIX_TIMESTAMP(trx_started) * 1000 AS startedAt,
    trx_requested_lock_id AS wantedLock, UNIX_TIMESTAMP(trx_wait_started) * 1000 AS waitStartedAt,
    trx_operation_state AS operation, trx_lock_structs AS lockCount,
    trx_rows_modified AS rowsModified, trx_autocommit_non_locking AS isPlainRead FROM information_schema.INNODB_TRX`,
  `SELECT lock_id AS id, CAST(lock_trx_id AS CHAR) AS transaction, lock_mode AS mode, lock_type AS type,
    lock_table AS tableName, lock_index AS indexName FROM information_schema.INNODB_LOCKS`,
  'COMMIT',
  'SELECT UNIX_TIMESTAMP(NOW(6)) * 1000 - @began AS millis',
];

const readAt = new WeakMap<Session, number>();

/** Until then, our own last read would be given again. */
export const afterCacheRests = (session: Session): Promise<void> =>
  sleep(Math.max(0, (readAt.get(session) ?? -Infinity) + CACHE_REST_MILLIS - performance.now()));

/** Undefined if InnoDB gave only old copies. */
async function readInnodb(session: Session): Promise<Views['innodb']> {
  for (let tries = 0; tries < TRIES_FOR_A_FRESH_COPY; tries++) {
    await afterCacheRests(session);
    const [transactions, locks, [took]] = await select<[TransactionRow, InnodbLockRow, { millis: number }]>(
      session,
      ...innodbTables(randomBytes(6).toString('hex')),
    );
    const own = transactions.find(({ isThisRead }) => isThisRead);
    // Two monitors that have met must not meet again at every try.
    readAt.set(session, performance.now() + (own ? 0 : Math.random() * CACHE_REST_MILLIS));
    if (own)
      return { transactions: transactions.filter((other) => other !== own), locks, millis: took!.millis };
  }
  return undefined;
}

export async function readStatusAndInnodb(session: Session): Promise<Omit<Views, keyof Threads>> {
  const [counters] = await select<[{ name: string; value: string }]>(session, STATUS);
  const status = new Map(counters.map(({ name, value }) => [name, Number(value)]));
  const rowWaiters = status.get('INNODB_ROW_LOCK_CURRENT_WAITS') ?? 0;
  const innodb = rowWaiters > MOST_ROW_WAITERS ? undefined : await readInnodb(session);
  return { status, rowWaiters, innodb };
}
