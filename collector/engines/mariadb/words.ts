import { COMMITTING, ROLLING_BACK, SEMI_SYNC, SENDING } from '../../../agent/engines/mariadb/states.js';
import { isInnodbLock } from '../../../agent/engines/mariadb/lock-object.js';
import { wantedLock } from '../../graph/claims.js';
import { eventName } from '../../graph/lasting.js';
import { paceOf } from '../../graph/queues.js';
import type { Words } from '../engine-rules.js';

const CROWDS = new Map([
  [
    eventName(COMMITTING),
    {
      meaning: 'commits wait for the logs to reach the disk',
      advice:
        "Check the disk's latency, innodb_flush_log_at_trx_commit and sync_binlog. Fewer, larger transactions need fewer writes.",
    },
  ],
  [
    eventName(SEMI_SYNC),
    {
      meaning: 'commits wait for the semi-synchronous replica',
      advice: "Check the replica's disk and the network to it.",
    },
  ],
  [
    'Timeout/User sleep',
    { meaning: 'they sleep in SLEEP()', advice: 'Each of them takes a connection meanwhile.' },
  ],
]);

function activityIn(event: string): string | undefined {
  if (event.startsWith('Lock/')) return 'waiting for locks that keep changing hands';
  if (event === eventName(ROLLING_BACK)) return 'rolling back';
  if (event === eventName(SENDING)) return 'sending results to its client';
  if (event.startsWith('Timeout/')) return 'sleeping in SLEEP()';
  return event === eventName(COMMITTING)
    ? 'committing'
    : `in the state "${event.slice(event.indexOf('/') + 1)}"`;
}

export const WORDS: Words = {
  activityIn,
  crowdIn: (event) => CROWDS.get(event),
  queueAdvice(waiter, holders) {
    const lock = wantedLock(waiter);
    const prevention =
      lock && isInnodbLock(lock)
        ? 'Writers of one row take turns, so spread the writes over more rows, or batch them. Workers that take jobs from a table can use FOR UPDATE SKIP LOCKED'
        : 'These statements take turns on it, so run fewer of them at once';
    return { remedies: [paceOf(holders)], prevention };
  },
  horizonAdvice: () => 'End that transaction.',
  holdingsOf: ({ backend, prepared }) =>
    (prepared ?? backend?.hasTransactionId)
      ? 'the locks on the rows that it has changed'
      : 'the metadata locks of the tables that it has read',
  idleAdvice: ({ prepared }) =>
    prepared
      ? 'Run XA COMMIT or XA ROLLBACK for it'
      : 'Have its client commit or roll back; idle_transaction_timeout sets a limit',
  noticeAdvice: {
    'connection-slots':
      'With none left, only one account with CONNECTION ADMIN can connect. Close idle connections, shrink the largest pool, or raise max_connections.',
    'pool-exhausted': '',
    'ended-deadlocks':
      'Each rolled back one transaction. SHOW ENGINE INNODB STATUS has the last, and with innodb_print_all_deadlocks the error log has all; taking locks in one order prevents it.',
  },
  findPrepared: "Find its name with XA RECOVER FORMAT = 'SQL', and run XA COMMIT or XA ROLLBACK for it",
  shell: 'mariadb',
  links: 'a FEDERATED or Spider table',
};
