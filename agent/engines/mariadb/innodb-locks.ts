/** InnoDB lists only the locks that are wanted, and those in their way. */
import { distinct, groupBy } from '../../collections.js';
import type { Backend, Instance, Lock, PreparedTransaction } from '../../observation/types.js';
import { innodbObject, tableNamedIn, type LockObject } from './lock-object.js';
import { select, type Session } from './session.js';
import type { InnodbLockRow, TransactionRow, Views } from './views.js';

/** INNODB_LOCK_WAITS has a row for each pair in a queue. With more than this, it is not read. */
const MOST_PAIRS = 5000;
const NO_ID = '0';

type Innodb = NonNullable<Views['innodb']>;
interface Pair {
  wanted: string;
  blocking: string;
}
interface Owners {
  owners: TransactionRow[];
  isCertain: boolean;
}

const timesIn = (pairs: Pair[] | undefined, lockId: string): number =>
  pairs?.filter(({ blocking }) => blocking === lockId).length ?? 0;

/** A request counts as a lock, and a record's lock comes with one on its table. */
const hasLocksFor = ({ type }: InnodbLockRow, { lockCount, wantedLock }: TransactionRow): boolean =>
  lockCount - (wantedLock ? 1 : 0) >= (type === 'TABLE' ? 1 : 2);

/** InnoDB's time is too early in the first moment of a wait, and in the hour that a change of the clocks repeats. */
const waitingSince = ({ waitStartedAt }: TransactionRow, { queryStartedAt }: Backend): number =>
  Math.max(waitStartedAt ?? Infinity, queryStartedAt ?? Infinity);

/** A lock's id is its transaction's and then its place. */
const placeOf = (lockId: string): string => lockId.slice(lockId.indexOf(':') + 1);

function objectOf(
  { id, type, mode, tableName, indexName }: InnodbLockRow,
  operation: string | null,
): LockObject {
  // An insert waits for a record only to see whether its key is taken. The record of heap number 1 is the end of its page.
  const ofInsert = mode.includes('GAP') || id.endsWith(':1') ? 'gap' : 'unique key';
  const kind =
    type === 'TABLE' ? 'InnoDB table' : mode.includes('GAP') || operation === 'inserting' ? ofInsert : 'row';
  return innodbObject(kind, placeOf(id), tableNamedIn(tableName), indexName);
}

/**
 * The waiters that have the record's share lock already, each with the threads in the queue that it need not wait for.
 * InnoDB also lists one as waiting for a request that waits for its share lock. That is no deadlock: when the other holders
 * go, 11.8 lets it pass, and 10.11 ends one of the two. A lock and a request have one id, so only the count of pairs tells.
 */
function upgradersIn(
  queue: TransactionRow[],
  pairs: Map<string, Pair[]>,
  sinceOf: (waiter: TransactionRow) => number,
): Map<TransactionRow, number[]> {
  const times = (waiter: TransactionRow, other: TransactionRow): number =>
    timesIn(pairs.get(waiter.wantedLock!), other.wantedLock!);
  const bothHold = (one: TransactionRow, other: TransactionRow): boolean =>
    times(one, other) + times(other, one) > 2;
  const writers = queue
    .filter(({ id, wantedLock }) => id !== NO_ID && pairs.has(wantedLock!))
    .sort((one, other) => sinceOf(one) - sinceOf(other));
  const holdsUpEarlier = (one: TransactionRow, place: number): boolean =>
    writers.slice(0, place).some((other) => times(one, other) > 0 && times(other, one) > 0);
  const passedBy = (one: TransactionRow): number[] =>
    queue.filter((other) => !writers.includes(other) || !bothHold(one, other)).map(({ thread }) => thread);
  return new Map(writers.filter(holdsUpEarlier).map((one) => [one, passedBy(one)]));
}

async function readPairs(session: Session, queues: Map<string, TransactionRow[]>): Promise<Pair[]> {
  const pairs = [...queues.values()].reduce((sum, { length }) => sum + length ** 2 / 2, 0);
  if (pairs > MOST_PAIRS) return [];
  const sql =
    'SELECT requested_lock_id AS wanted, blocking_lock_id AS blocking FROM information_schema.INNODB_LOCK_WAITS';
  return (await select<[Pair]>(session, sql))[0];
}

/** Nothing says which name belongs to which transaction, so one is named only if it is the only one. */
async function readPrepared(session: Session, { transactions }: Innodb): Promise<PreparedTransaction[]> {
  const [only, other] = transactions.filter(
    ({ thread, state, rowsModified }) => thread === 0 && state === 'RUNNING' && rowsModified > 0,
  );
  if (!only || other) return [];
  const [[name, rival]] = await select<[{ data: string | Buffer }]>(session, "XA RECOVER FORMAT = 'SQL'");
  if (!name || rival) return [];
  const xid = String(name.data);
  const gid = /^'([^']*)'$/.exec(xid)?.[1] ?? xid;
  return [{ gid, xid, transaction: only.id, database: null, owner: null, preparedAt: only.startedAt }];
}

export async function readInnodbLocks(
  session: Session,
  innodb: Innodb,
  backends: Backend[],
): Promise<Pick<Instance, 'locks' | 'blockers' | 'prepared'>> {
  const sessions = new Map(backends.map((backend) => [backend.pid, backend]));
  // With no session, one that is not being rolled back is prepared.
  const transactions = innodb.transactions.filter(({ thread, state }) =>
    thread === 0 ? state === 'RUNNING' : sessions.has(thread),
  );
  const waiters = transactions.filter(({ thread, wantedLock }) => thread !== 0 && wantedLock);
  const queues = groupBy(waiters, ({ wantedLock }) => placeOf(wantedLock!));
  const pairs = groupBy(waiters.length > 0 ? await readPairs(session, queues) : [], ({ wanted }) => wanted);
  const rows = new Map(innodb.locks.map((row) => [row.id, row]));
  const rowsAt = groupBy(innodb.locks, ({ id }) => placeOf(id));
  const byId = groupBy(transactions, ({ id }) => id);
  /** After a slow round trip, the pairs are from a later copy, in which the queue may have moved on. */
  const pairsOf = ({ wantedLock }: TransactionRow): Pair[] | undefined =>
    pairs.get(wantedLock!)?.every(({ blocking }) => rows.has(blocking)) ? pairs.get(wantedLock!) : undefined;
  const locks: Lock[] = [];
  const blockers: Instance['blockers'] = {};

  for (const [place, queue] of queues) {
    const wanted = new Set(queue.map(({ wantedLock }) => wantedLock));
    const lockOf = ({ thread, id }: TransactionRow, row: InnodbLockRow, waiter: TransactionRow): Lock => ({
      ...objectOf(rows.get(waiter.wantedLock!) ?? row, waiter.operation),
      ...{ mode: row.mode, granted: true, pid: thread || null, transaction: id, waitStartedAt: null },
    });
    const [waiting, holding] = [new Set(queue), new Set<TransactionRow>()];
    const sinceOf = (waiter: TransactionRow): number => waitingSince(waiter, sessions.get(waiter.thread)!);
    const firstOfMode = new Map(
      [...groupBy(queue, ({ wantedLock }) => rows.get(wantedLock!)?.mode)].map(([mode, same]) => [
        mode,
        Math.min(...same.map(sinceOf)),
      ]),
    );
    // Without their pairs, all waiters have the same answer.
    const unpaired = queue.find((waiter) => !pairsOf(waiter));
    const upgraders = upgradersIn(queue, pairs, sinceOf);
    /** All that have only read share one id, so a lock of theirs is known only by how many could have it. */
    const ownersOf = (row: InnodbLockRow, held: number, isExplained: boolean): Owners => {
      const same = byId.get(row.transaction) ?? [];
      if (row.transaction !== NO_ID) return { owners: same, isCertain: true };
      const owners = same.filter((one) => hasLocksFor(row, one) && !waiting.has(one));
      if (held > 0 || !wanted.has(row.id)) return { owners, isCertain: owners.length <= Math.max(1, held) };
      // It may be only a waiter's request.
      return { owners: isExplained ? [] : owners, isCertain: false };
    };

    for (const waiter of queue) {
      const own = rows.get(waiter.wantedLock!);
      if (!own) continue;
      const request = { ...lockOf(waiter, own, waiter), granted: false };
      locks.push(request);
      const named = pairsOf(waiter);
      if (!named && waiter !== unpaired) continue;
      const inTheWay = named
        ? distinct(named.map(({ blocking }) => blocking)).flatMap((id) => rows.get(id) ?? [])
        : rowsAt.get(place)!;
      const isExplained = inTheWay.some(({ id, transaction }) => transaction !== NO_ID && !wanted.has(id));
      // A request waits only for earlier locks, and no newcomer passes one that waits, except to lock a gap.
      const since = request.type === 'gap' ? sinceOf(waiter) : firstOfMode.get(own.mode)!;
      const pids = inTheWay.flatMap((row) => {
        const ahead = queue.filter((other) => other !== waiter && other.wantedLock === row.id);
        // The pairs count the requests with this id too, except those that are behind our waiter.
        const held = named ? timesIn(named, row.id) - ahead.length + timesIn(pairs.get(row.id), own.id) : 0;
        const { owners, isCertain } = ownersOf(row, held, isExplained);
        const holders = owners.filter((one) => !waiting.has(one) && (isCertain || one.startedAt <= since));
        for (const holder of holders.filter((one) => !holding.has(one))) {
          holding.add(holder);
          locks.push({ ...lockOf(holder, row, waiter), ...(!isCertain && { isInferred: true }) });
        }
        return [...holders, ...(row.transaction === NO_ID ? [] : ahead)].map(({ thread }) => thread);
      });
      if (!named) continue;
      const passed = request.type === 'gap' || own.type === 'TABLE' ? undefined : upgraders.get(waiter);
      const others = passed ? pids.filter((pid) => !passed.includes(pid)) : [];
      if (others.length > 0) locks.push({ ...request, mode: 'S', granted: true });
      blockers[waiter.thread] = others.length > 0 ? others : pids;
    }
  }
  return { locks, blockers, prepared: await readPrepared(session, innodb) };
}
