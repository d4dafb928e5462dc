import { APPLIER, COMMITTING, ROLLING_BACK, SEMI_SYNC } from '../../../agent/engines/mariadb/states.js';
import { killStatements } from '../../../agent/engines/mariadb/kill.js';
import { isInnodbLock } from '../../../agent/engines/mariadb/lock-object.js';
import { isIdle } from '../../../agent/observation/types.js';
import { wantedLock } from '../../graph/claims.js';
import { isClientSession, type Process } from '../../graph/node.js';
import { listOf } from '../../text/words.js';
import type { CommandRules, GuardSupport, SignalEffect, SignalScope } from '../engine-rules.js';
import { LOCK_RULES } from './locks.js';
import { commitsByItself, mayKeepTransaction, statementOf } from './statements.js';

/** An id may come from a recording, and must stay a number in a command. */
const digits = (id: string | undefined): string => (/^\d+$/.test(id ?? '') ? id! : 'NULL');
const inStatement = ({ backend }: Process): string => `QUERY_ID = ${digits(backend.statementId)}`;
const RUNS = "COMMAND <> 'Sleep'";
/** As `XA RECOVER FORMAT = 'SQL'` writes it. */
const XID = /^(X'[\da-f]*'|'[^'\\]*')(,(X'[\da-f]*'|'[^'\\]*')(,-?\d+)?)?$/i;

/** A condition on PROCESSLIST. A connection's id is not used again, and every statement has an id of its own. */
function preconditionOf(session: Process, scope: SignalScope): string {
  const { pid, transactionId, transactionStartedAt } = session.backend;
  const wanted = wantedLock(session);
  const conditions = [inStatement(session), ...(isIdle(session.backend) ? [] : [RUNS])];
  if (scope !== 'holder' && wanted && !isInnodbLock(wanted))
    conditions.push("STATE RLIKE '^(Waiting for|User lock)'");
  // InnoDB's tables may be an old copy, so they are asked only about a transaction that no one statement stands for.
  const inTransaction =
    scope === 'holder' && session.runsShortStatements
      ? `ID IN (SELECT trx_mysql_thread_id FROM information_schema.INNODB_TRX WHERE trx_id = ${digits(transactionId)} AND UNIX_TIMESTAMP(trx_started) = ${Math.floor(transactionStartedAt! / 1000)})`
      : undefined;
  return [`ID = ${pid}`, inTransaction ?? conditions.join(' AND ')].join(' AND ');
}

const hasOnlyWaited = (session: Process): boolean =>
  wantedLock(session)?.waitStartedAt === session.backend.queryStartedAt;

function effectOf(session: Process): SignalEffect {
  const { type } = session.backend;
  if (type === APPLIER)
    return {
      instead:
        "Wait for the replica's applier, or run STOP SLAVE SQL_THREAD; to kill it stops replication with an error",
    };
  if (!isClientSession(session))
    return { instead: `Wait for the ${type}, or stop it through the feature that runs it` };
  if (session.backend.waitEvent?.name === ROLLING_BACK.name)
    return {
      instead: `Wait for ${session.label} to roll back, which nothing can end. Its trx_rows_modified in INNODB_TRX falls to 0`,
    };
  const statement = statementOf(session);
  if (statement.isDefinition || (/^(flush|lock)$/.test(statement.verb) && session.wait))
    return {
      cancelIsEnough: true,
      loses: `its statement, ${hasOnlyWaited(session) ? 'which can be run again' : 'and the work that it has done'}`,
    };
  if (session.hasSessionLock ?? session.contended?.some((lock) => LOCK_RULES.stopsWork(lock)))
    return { whyCancelFails: 'a cancel would leave it the locks that it asked for', keepsLocks: true };
  if (mayKeepTransaction(session))
    return { whyCancelFails: 'a cancel may leave its transaction open', keepsLocks: true };
  return { cancelIsEnough: commitsByItself(session) };
}

export const COMMAND_RULES: CommandRules = {
  effectOf,
  preconditionOf,
  signal: (action, targets) => ({
    database: null,
    text: targets
      .flatMap(({ precondition }) => killStatements(action, precondition).map((sql) => `${sql};`))
      .join(' '),
    gist: `KILL ${action === 'cancel' ? 'QUERY' : 'CONNECTION'} ${listOf(targets.map(({ session }) => String(session.backend.pid)))}`,
  }),
  cancelSparesTransaction: true,
  rollBack: ({ xid }) => ({
    database: null,
    text: XID.test(xid) ? `XA ROLLBACK ${xid};` : "XA RECOVER FORMAT = 'SQL';",
  }),
  rollBackLoses: 'its changes; if its transaction manager decided to commit, use XA COMMIT instead',
  preparedAdvice: () => null,
};

export const GUARD_SUPPORT: GuardSupport = {
  mayBeCommitting: (session) =>
    [SEMI_SYNC, COMMITTING].some(({ name }) => name === session.backend.waitEvent?.name) ||
    /^(commit|xa)$/.test(statementOf(session).verb),
  preconditionsOf: (target, { sameState, notIdle, waiters, needed }) => [
    ...(sameState ? [inStatement(target), isIdle(target.backend) ? "COMMAND = 'Sleep'" : RUNS] : []),
    ...(notIdle ? [RUNS] : []),
    "IFNULL(STATE, '') NOT RLIKE '^commit|semi-sync'",
    ...(needed > 0
      ? [
          `(SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ${RUNS} AND QUERY_ID IN (${waiters.map(({ backend }) => digits(backend.statementId)).join() || 'NULL'})) >= ${needed}`,
        ]
      : []),
  ],
};
