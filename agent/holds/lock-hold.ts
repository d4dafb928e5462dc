import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { within } from '../errors.js';
import type { Hold, HoldEvent, LockRequest } from './hold.js';
import { ANSWER_MILLIS, type LockSession } from './lock-session.js';
import { removeRecord, writeRecord, type HoldRecord } from './records.js';

async function open({ target, ...request }: LockRequest, signal: AbortSignal): Promise<LockSession> {
  return 'endpoints' in target
    ? (await import('../engines/postgresql/sql/lock-hold.js')).openForLock(target, request, signal)
    : (await import('../engines/mariadb/lock-hold.js')).openForLock(target, request, signal);
}

/** The supervisor's work for a lock that it takes itself. Whatever ends the supervisor also ends its connection. */
export async function lockAndHold(
  record: HoldRecord,
  request: LockRequest,
  emit: (event: HoldEvent) => void,
  signal: AbortSignal,
): Promise<void> {
  const closing = new AbortController();
  const aborted = once(signal, 'abort').then(() => undefined);
  let session: LockSession | undefined;
  try {
    writeRecord(record);
    session = await Promise.race([
      within(ANSWER_MILLIS, open(request, closing.signal), 'no connection'),
      aborted,
    ]);
    const backend = session && (await Promise.race([session.take(), aborted]));
    if (!session || !backend) return;
    const [since, began] = [Date.now(), performance.now()];
    const hold: Hold = {
      id: record.id,
      pid: backend.pid,
      server: session.server,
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
    const reason = await Promise.race([
      sleep(request.leaseMillis, 'the lease ended'),
      aborted.then(() => String(signal.reason)),
      session.ended.then(() => 'its connection was closed'),
    ]);
    await within(ANSWER_MILLIS, session.letGo(), 'no answer').catch(() => undefined);
    emit({ event: 'released', hold, heldMillis: performance.now() - began, reason });
  } finally {
    session?.end().catch(() => undefined);
    closing.abort();
    removeRecord(record.id);
  }
}
