import { distinct } from '../../agent/collections.js';
import type { Lock } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { locksOf, tagColumns, wantedLock } from '../graph/claims.js';
import { LOCK_MODES } from '../graph/lock-modes.js';
import type { Node } from '../graph/node.js';

/** What a signal is meant to end: the locks that a session holds, its place in a queue, or its statement. */
export type GuardScope = 'holder' | 'queued' | 'statement';

/** With more contended locks than this, the transaction alone is named. */
const LOCKS_NAMED = 3;

/** ISO 8601 in UTC reads the same under every DateStyle and time zone, and has no space for a terminal to wrap at. */
export function timestamp(millis: number): string {
  const micros = Math.round(millis * 1000);
  const second = new Date(Math.floor(micros / 1e6) * 1000).toISOString().slice(0, -5);
  return `'${second}.${String(micros % 1e6).padStart(6, '0')}Z'`;
}

function lockCondition(lock: Lock): string {
  const columns = Object.entries(tagColumns(lock)).filter(([column]) => column !== 'database');
  const mode = LOCK_MODES.includes(lock.mode) ? [`mode = '${lock.mode}'`] : [];
  return [...columns.map(([column, value]) => `${column} = ${value}`), ...mode].join(' AND ');
}

const claims = (conditions: string[]): string =>
  `pid IN (SELECT pid FROM pg_locks WHERE ${conditions.length > 1 ? conditions.map((one) => `(${one})`).join(' OR ') : conditions[0]})`;

/**
 * A condition on pg_stat_activity that holds for as long as the session is in the way, whatever it runs meanwhile,
 * and no longer. Pids are reused, and a pooled connection moves on to someone else's work.
 */
export function guardOf(session: Node, scope: GuardScope): string {
  const { pid, startedAt } = session.backend!;
  const conditions =
    startedAt === null || session.instance.source === 'titles'
      ? whileUnseen(session)
      : whileSeen(session, scope);
  return [`pid = ${pid}`, ...conditions].join(' AND ');
}

function whileSeen(session: Node, scope: GuardScope): string[] {
  const { startedAt, transactionStartedAt, queryStartedAt, state, waitEvent } = session.backend!;
  const connection = `backend_start = ${timestamp(startedAt!)}`;
  const mayAskLocks = rulesOf(session.instance).hasLocalLockView;
  const wanted = wantedLock(session);
  // A migration that tries again is back in the same queue, in another transaction.
  if (scope === 'queued' && wanted?.type === 'relation' && mayAskLocks)
    return [connection, claims([`${lockCondition(wanted)} AND NOT granted`])];
  if (scope !== 'holder' && state === 'active' && queryStartedAt !== null) {
    const stillWaits =
      mayAskLocks && waitEvent?.type === 'Lock' ? "wait_event_type = 'Lock'" : "state = 'active'";
    return [`query_start = ${timestamp(queryStartedAt)}`, stillWaits];
  }

  const contended = session.contended ?? [];
  const transaction = transactionStartedAt !== null && `xact_start = ${timestamp(transactionStartedAt)}`;
  const advisory = contended.filter(({ type }) => type === 'advisory');
  if (advisory.length > 0) {
    const holds = claims(
      distinct(advisory.map((lock) => `${lockCondition(lock)} AND granted`)).slice(0, LOCKS_NAMED),
    );
    return [
      connection,
      transaction && advisory.length < contended.length ? `(${transaction} OR ${holds})` : holds,
    ];
  }
  // Between transactions, nothing else tells a pooled connection's client from its next one.
  if (!transaction && session.pooled && session.backend!.stateChangedAt !== null)
    return [connection, `state_change = ${timestamp(session.backend!.stateChangedAt)}`];
  if (!transaction) return [connection, 'xact_start IS NULL'];
  // A rollback to a savepoint gives locks up, and the transaction goes on.
  const tables = distinct(contended.map(lockCondition));
  const namesLocks =
    mayAskLocks &&
    tables.length > 0 &&
    tables.length <= LOCKS_NAMED &&
    contended.every(({ type, pid }) => type === 'relation' && pid === session.backend!.pid);
  return namesLocks ? [transaction, claims(tables)] : [transaction];
}

/** Our role sees no times, but every role sees the lock table. */
function whileUnseen(session: Node): string[] {
  const connection = `backend_start < ${timestamp(session.instance.clock)}`;
  const advisory = session.contended?.find(({ type }) => type === 'advisory');
  if (advisory) return [connection, claims([`${lockCondition(advisory)} AND granted`])];
  const transaction = locksOf(session)[0]?.transaction ?? '';
  return /^\d+\/[1-9]\d*$/.test(transaction)
    ? [connection, claims([`virtualtransaction = '${transaction}'`])]
    : [`xact_start < ${timestamp(session.instance.clock)}`];
}
