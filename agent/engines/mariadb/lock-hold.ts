/** The SQL form of a hold: LOCK TABLES for a table, and GET_LOCK for a key. */
import { once } from 'node:events';
import { codeOf, InputError, within } from '../../errors.js';
import {
  ANSWER_MILLIS,
  BACKSTOP_MILLIS,
  gaveUpOn,
  type LockSession,
  type WantedLock,
} from '../../holds/lock-session.js';
import { inQuotes, metadataObject, partsOf, qualified, userLock } from './lock-object.js';
import { openSession, select, serverOf } from './session.js';
import type { Target } from './target-schema.js';

const seconds = (millis: number): number => Math.ceil(millis / 1000);

export function lockToTake(
  target: Target,
  object: string | bigint[],
  mode: string | undefined,
  patienceMillis: number,
): Pick<WantedLock, 'statement' | 'lock'> {
  if (typeof object !== 'string') {
    if (mode || object.length > 1)
      throw new InputError('on MariaDB, --advisory takes one number and no mode');
    return {
      statement: `SELECT GET_LOCK('${object[0]}', ${patienceMillis / 1000}) AS isTaken`,
      lock: `the lock on ${userLock(String(object[0])).object}`,
    };
  }
  const how = mode?.toUpperCase() ?? 'WRITE';
  if (!/^(READ|WRITE)$/.test(how)) throw new InputError('on MariaDB, --mode is read or write');
  const { database = target.database, table } = partsOf(object);
  if (!table || !database)
    throw new InputError('name the table as database.table, or put its database in the URI');
  const names = [database, table];
  return {
    statement: `LOCK TABLES ${names.map(inQuotes).join('.')} ${how}`,
    lock: `a ${how} lock on ${metadataObject('table', qualified(...names)).object}`,
  };
}

export async function openForLock(
  target: Target,
  { statement, lock, patienceMillis, leaseMillis }: WantedLock,
  signal: AbortSignal,
): Promise<LockSession> {
  const session = await openSession(target, signal);
  const { client, socket, identity } = session;
  const limits = `SET SESSION lock_wait_timeout = ${seconds(patienceMillis)}, max_statement_time = 0, wait_timeout = ${seconds(leaseMillis + BACKSTOP_MILLIS)}`;
  const take = async (): ReturnType<LockSession['take']> => {
    const taking = select<[{ isTaken: number }]>(session, limits, statement).catch((error: unknown) => {
      throw codeOf(error) === 'ER_LOCK_WAIT_TIMEOUT' ? gaveUpOn(lock) : error;
    });
    const [rows] = await within(patienceMillis + 2 * ANSWER_MILLIS, taking, 'no answer');
    // LOCK TABLES gives no rows.
    if ((rows as typeof rows | undefined)?.some(({ isTaken }) => !isTaken)) throw gaveUpOn(lock);
    return { pid: client.threadId, started: identity.split('/')[0]! };
  };
  return {
    server: serverOf(target),
    ended: once(socket, 'close').catch(() => undefined),
    take,
    letGo: () => select(session, 'UNLOCK TABLES', 'DO RELEASE_ALL_LOCKS()'),
    end: () => client.end(),
  };
}
