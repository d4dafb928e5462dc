import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { labelOf } from '../../../connect/endpoint.js';
import { driverOf } from '../family/drivers.js';
import { codeOf, within } from '../../../errors.js';
import { openSession } from '../family/open-session.js';
import { HOLD_APPLICATION } from '../../../probes/server-facts.js';
import { dialectOf, onlyRow, type Session } from './session.js';
import { micros } from './views.js';
import type { Hold, HoldEvent, LockRequest } from '../../../holds/hold.js';
import { removeRecord, writeRecord, type HoldRecord } from '../../../holds/records.js';

const ANSWER_MILLIS = 4000;
/** The server ends the session this long after the lease, should the supervisor be frozen or cut off. */
const BACKSTOP_MILLIS = 2000;

/** The supervisor's work for a lock that it takes itself. Whatever ends the supervisor also ends its connection. */
export async function lockAndHold(
  record: HoldRecord,
  request: LockRequest,
  emit: (event: HoldEvent) => void,
  signal: AbortSignal,
): Promise<void> {
  const closing = new AbortController();
  const aborted = once(signal, 'abort').then(() => undefined);
  let session: Session | undefined;
  try {
    writeRecord(record);
    session = await Promise.race([
      within(ANSWER_MILLIS, open(request, closing.signal), 'no connection'),
      aborted,
    ]);
    const backend = session && (await Promise.race([takeLock(session, request), aborted]));
    if (!session || !backend) return;
    const [since, began] = [Date.now(), performance.now()];
    const hold: Hold = {
      id: record.id,
      pid: backend.pid,
      server: labelOf(session.endpoint),
      serverStartedAt: backend.started,
      postmaster: null,
      segment: null,
      moment: 'lock',
      state: `keeping ${request.lock}`,
      since,
      leaseEndsAt: since + request.leaseMillis,
    };
    writeRecord({ ...record, held: [{ hold, process: null, position: null }] });
    emit({ event: 'holding', hold });
    const { client } = session;
    const reason = await Promise.race([
      sleep(request.leaseMillis, 'the lease ended'),
      aborted.then(() => String(signal.reason)),
      new Promise<string>((resolve) => client.on('end', () => resolve('its connection was closed'))),
    ]);
    await within(ANSWER_MILLIS, client.query('rollback'), 'no answer').catch(() => undefined);
    emit({ event: 'released', hold, heldMillis: performance.now() - began, reason });
  } finally {
    session?.client.end().catch(() => undefined);
    closing.abort();
    removeRecord(record.id);
  }
}

async function open({ target }: LockRequest, signal: AbortSignal): Promise<Session> {
  const session = await openSession(target, signal);
  return driverOf(session.engine).sessionForLocking?.(target, session, signal) ?? session;
}

async function takeLock(
  session: Session,
  { statement, lock, patienceMillis, leaseMillis }: LockRequest,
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
    throw new Error(
      `gave up waiting for ${lock}, as others would queue behind us; waitgraph top shows who has it`,
    );
  }
}
