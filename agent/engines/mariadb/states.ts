/** The names that a look gives to the states of MariaDB's threads, and that the rules read. */
import type { WaitEvent } from '../../observation/types.js';

export const SEMI_SYNC: WaitEvent = { type: 'IPC', name: 'semi-sync ACK' };
export const COMMITTING: WaitEvent = { type: 'IO', name: 'commit' };
export const SENDING: WaitEvent = { type: 'IO', name: 'writing to its client' };
export const ROLLING_BACK: WaitEvent = { type: 'IO', name: 'rollback' };

/** The kind of lock above InnoDB that a thread in this state waits for. */
export function lockAwaitedIn(state: string | null): string | undefined {
  if (state === 'User lock') return 'user lock';
  const [, lock] = /^Waiting for (.+?)(?: metadata lock| lock|(?<=table flush))$/.exec(state ?? '') ?? [];
  return lock === 'query cache' ? undefined : lock?.replace('table flush', 'flush');
}

export const APPLIER = 'replica applier';
