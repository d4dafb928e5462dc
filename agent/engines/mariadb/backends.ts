/** Makes backends of the server's threads and InnoDB's transactions. */
import { groupBy } from '../../collections.js';
import { bareBackend, OWN_APPLICATION, type Backend, type WaitEvent } from '../../observation/types.js';
import { APPLIER, COMMITTING, lockAwaitedIn, ROLLING_BACK, SEMI_SYNC, SENDING } from './states.js';
import { withStandardQuoting } from './statement-text.js';
import { STATEMENT_CHARACTERS, type ThreadRow } from './threads.js';
import type { TransactionRow, Views } from './views.js';

const SECOND = 1000;
/** A transaction that began in the second of its statement may have begun before it. */
const A_MOMENT = 0.001;

const TYPES = new Map([
  ['Slave_SQL', APPLIER],
  ['Slave_worker', APPLIER],
  ['Slave_IO', 'replica receiver'],
  ['Binlog Dump', 'binlog sender'],
]);

const typeOf = ({ command, user }: ThreadRow): string =>
  TYPES.get(command) ?? (command === 'Daemon' || user === 'system user' ? 'server thread' : 'client backend');

function eventOf({ state }: ThreadRow, transaction: TransactionRow | undefined): WaitEvent | null {
  if (transaction?.wantedLock) return { type: 'Lock', name: 'InnoDB' };
  if (transaction?.state === 'ROLLING BACK') return ROLLING_BACK;
  const lock = lockAwaitedIn(state);
  if (lock) return { type: 'Lock', name: lock };
  if (state === 'User sleep') return { type: 'Timeout', name: state };
  if (state?.startsWith('Waiting for semi-sync ACK')) return SEMI_SYNC;
  if (state === 'Writing to net') return SENDING;
  if (/^commit$/i.test(state ?? '')) return COMMITTING;
  return state && /^waiting /i.test(state) ? { type: 'IPC', name: state } : null;
}

/** The server gives ages, which jitter, and whole seconds. So a time is worked out once, and kept for as long as it holds. */
export class Backends {
  private known = new Map<number, Backend>();

  /** As they were in the look before. */
  earlier = new Map<number, Backend>();

  next({ threads, innodb, server: { clock } }: Views): Backend[] {
    // A change to a table's definition may have two transactions.
    const transactions = groupBy(innodb?.transactions ?? [], ({ thread }) => thread);
    this.earlier = this.known;
    const backends = threads.map((thread) => {
      const own = transactions.get(thread.id);
      return this.backendOf(thread, own?.find(({ wantedLock }) => wantedLock) ?? own?.at(-1), clock);
    });
    this.known = new Map(backends.map((backend) => [backend.pid, backend]));
    return backends;
  }

  private backendOf(thread: ThreadRow, transaction: TransactionRow | undefined, clock: number): Backend {
    const { id, user, host, db, command, millis, info, statementId } = thread;
    const [type, event, before] = [typeOf(thread), eventOf(thread, transaction), this.earlier.get(id)];
    const isClient = type === 'client backend';
    // An idle session that got a KILL QUERY shows as killed until its next statement.
    const isAsleep =
      command === 'Sleep' || (command === 'Killed' && info === null && !thread.state && !event);
    const isActive = isClient ? !isAsleep : Boolean(info ?? transaction) || event?.type === 'Lock';
    const same = before?.statementId === statementId ? before : undefined;
    const stateChangedAt =
      same && (same.state === 'active') === isActive ? same.stateChangedAt! : clock - millis;
    const query = info === null ? (same?.query ?? null) : withStandardQuoting(info);
    return {
      ...bareBackend(id),
      type,
      user,
      database: db,
      application: thread.isMonitor ? OWN_APPLICATION : null,
      client: isClient ? (host.includes(':') ? host : 'local socket') : null,
      state: isActive ? 'active' : transaction ? 'idle in transaction' : 'idle',
      query,
      ...((info === null ? same?.isCut : info.length >= STATEMENT_CHARACTERS) && { isCut: true }),
      waitEvent: isActive ? event : null,
      queryStartedAt: same?.queryStartedAt ?? stateChangedAt,
      stateChangedAt,
      transactionStartedAt: transaction ? startOf(transaction, before, statementId, stateChangedAt) : null,
      hasTransactionId: (transaction?.rowsModified ?? 0) > 0,
      statementId,
      ...(transaction && { transactionId: transaction.id }),
    };
  }
}

/** It equals the statement's start only if the transaction is known to be that statement alone. */
function startOf(
  { id, startedAt, isPlainRead }: TransactionRow,
  before: Backend | undefined,
  statementId: string,
  stateChangedAt: number,
): number {
  if (isPlainRead) return stateChangedAt;
  const known = before?.transactionStartedAt ?? NaN;
  const isInThatSecond = (time: number): boolean => time >= startedAt && time < startedAt + SECOND;
  // Transactions that have only read all have the id 0, so two in one second cannot be told apart.
  const isSame =
    before?.statementId === statementId || before?.transactionId === id || before?.transactionId === '0';
  if (isSame && isInThatSecond(known)) return known;
  return isInThatSecond(stateChangedAt - A_MOMENT) ? stateChangedAt - A_MOMENT : startedAt;
}
