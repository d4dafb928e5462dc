import { open } from 'node:fs/promises';
import { within } from '../../errors.js';
import type { Instance } from '../../observation/types.js';

const READ_TIMEOUT_MILLIS = 300;
/** Of postmaster.pid, from PostgreSQL 10 on. */
const STATUS_LINE = 7;

/** Reads that storage has not answered. Each keeps one of a few threads, so no second is started. */
const unanswered = new Set<number>();

async function readStatus(postmaster: number): Promise<{ status: string; changedAt: number }> {
  unanswered.add(postmaster);
  try {
    const file = await open(`/proc/${postmaster}/cwd/postmaster.pid`);
    const [text, { mtimeMs }] = await Promise.all([file.readFile('utf8'), file.stat()]).finally(() =>
      file.close(),
    );
    return { status: text.split('\n')[STATUS_LINE]?.trim() ?? '', changedAt: mtimeMs };
  } finally {
    unanswered.delete(postmaster);
  }
}

/** The postmaster's own word on whether it is starting or stopping. It is in no language, and shows to a lasting connection too. */
export async function readPhase(postmaster: number, refusal: Instance['phase']): Promise<Instance['phase']> {
  if (unanswered.has(postmaster)) return refusal;
  const seen = await within(READ_TIMEOUT_MILLIS, readStatus(postmaster), 'no answer').catch(() => undefined);
  if (!seen?.status) return refusal;
  const { status, changedAt } = seen;
  if (status === 'starting' || status === 'stopping')
    return { name: status, millis: Math.max(0, Math.round(Date.now() - changedAt)) };
  // A standby without hot_standby refuses connections by design. Recovery after a crash leaves the status as it was.
  return status === 'standby' ? undefined : refusal;
}
