import { distinct } from '../../../agent/collections.js';
import { lockObjectOf } from '../../../agent/engines/postgresql/sql/lock-object.js';
import type { Lock } from '../../../agent/observation/types.js';
import { locksOf, wantedLock } from '../../graph/claims.js';
import type { Node, Process } from '../../graph/node.js';
import type { SignalScope } from '../engine-rules.js';
import { LOCK_MODES } from './lock-modes.js';

/** With more contended locks than this, the transaction alone is named. */
const LOCKS_NAMED = 3;

/** ISO 8601 in UTC reads the same under every DateStyle and time zone, and has no space for a terminal to wrap at. */
export function timestamp(millis: number): string {
  const micros = Math.round(millis * 1000);
  const second = new Date(Math.floor(micros / 1e6) * 1000).toISOString().slice(0, -5);
  return `'${second}.${String(micros % 1e6).padStart(6, '0')}Z'`;
}

function lockCondition(lock: Lock): string {
  const columns = Object.entries(lockObjectOf(lock).ids).filter(([column]) => column !== 'database');
  const mode = LOCK_MODES.includes(lock.mode) ? [`mode = '${lock.mode}'`] : [];
  return [...columns.map(([column, value]) => `${column} = ${value}`), ...mode].join(' AND ');
}

const claims = (conditions: string[]): string =>
  `pid IN (SELECT pid FROM pg_locks WHERE ${conditions.length > 1 ? conditions.map((one) => `(${one})`).join(' OR ') : conditions[0]})`;

/** A condition on pg_stat_activity. Pids are reused, and a pooled connection moves on to someone else's work. */
export function preconditionOf(
  session: Process,
  scope: SignalScope,
  { mayAskLocks } = { mayAskLocks: true },
): string {
  const { pid, startedAt } = session.backend;
  const conditions =
    startedAt === null || session.instance.source === 'titles'
      ? whileUnseen(session)
      : whileSeen(session, startedAt, scope, mayAskLocks);
  return [`pid = ${pid}`, ...conditions].join(' AND ');
}

function whileSeen(session: Process, startedAt: number, scope: SignalScope, mayAskLocks: boolean): string[] {
  const { transactionStartedAt, queryStartedAt, state, waitEvent } = session.backend;
  const connection = `backend_start = ${timestamp(startedAt)}`;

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
  if (!transaction && session.pooled && session.backend.stateChangedAt !== null)
    return [connection, `state_change = ${timestamp(session.backend.stateChangedAt)}`];
  if (!transaction) return [connection, 'xact_start IS NULL'];
  // A rollback to a savepoint gives locks up, and the transaction goes on.
  const tables = distinct(contended.map(lockCondition));
  const namesLocks =
    mayAskLocks &&
    tables.length > 0 &&
    tables.length <= LOCKS_NAMED &&
    contended.every(({ type, pid }) => type === 'relation' && pid === session.backend.pid);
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
