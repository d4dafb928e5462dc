import { labelOf } from '../../../connect/endpoint.js';
import { codeOf, within } from '../../../errors.js';
import {
  ANSWER_MILLIS,
  BACKSTOP_MILLIS,
  gaveUpOn,
  type LockSession,
  type WantedLock,
} from '../../../holds/lock-session.js';
import { HOLD_APPLICATION } from '../../../probes/server-facts.js';
import type { Target } from '../connect/target.js';
import { driverOf } from '../family/drivers.js';
import { openSession } from '../family/open-session.js';
import { dialectOf, onlyRow, type Session } from './session.js';
import { micros } from './views.js';

export async function openForLock(
  target: Target,
  wanted: WantedLock,
  signal: AbortSignal,
): Promise<LockSession> {
  const first = await openSession(target, signal);
  const session = (await driverOf(first.engine).sessionForLocking?.(target, first, signal)) ?? first;
  const { client } = session;
  return {
    server: labelOf(session.endpoint),
    ended: new Promise<void>((resolve) => client.on('end', resolve)),
    take: () => takeLock(session, wanted),
    letGo: () => client.query('rollback'),
    end: () => client.end(),
  };
}

async function takeLock(
  session: Session,
  { statement, lock, patienceMillis, leaseMillis }: WantedLock,
): Promise<{ pid: number; started: string }> {
  const { client, settings } = session;
  const limits = {
    lock_timeout: patienceMillis,
    statement_timeout: patienceMillis + ANSWER_MILLIS,
    idle_in_transaction_session_timeout: leaseMillis + BACKSTOP_MILLIS,
    transaction_timeout: 0,
  };
  const setUp = Object.entries(limits)
    .filter(([name]) => settings.has(name))
    .map(([name, millis]) => `set local ${name} = ${Math.ceil(millis)};`);
  const take = async (): Promise<{ pid: number; started: string }> => {
    await client.query(
      `begin ${dialectOf(session).lockingTransaction};
        set local application_name = '${HOLD_APPLICATION}'; ${setUp.join(' ')}`,
    );
    const { rows } = await client.query<{ pid: number; started: string }>(
      `select pg_catalog.pg_backend_pid() as pid, ${micros('pg_catalog.pg_postmaster_start_time()')} as started`,
    );
    await client.query(statement);
    return onlyRow(rows);
  };
  try {
    return await within(patienceMillis + 2 * ANSWER_MILLIS, take(), 'no answer');
  } catch (error) {
    if (codeOf(error) !== '55P03') throw error;
    throw gaveUpOn(lock);
  }
}
