import { distinct } from '../../../agent/collections.js';
import { lockObjectOf } from '../../../agent/engines/postgresql/sql/lock-object.js';
import { describeGroup, type HorizonHolder } from '../../../agent/observation/types.js';
import { hasUnreadLocks, lockGroupsOf, locksHeldBy } from '../../graph/claims.js';
import type { Node } from '../../graph/node.js';
import { listOf } from '../../text/words.js';
import type { Words } from '../engine-rules.js';
import { LOCK_MODES } from './lock-modes.js';
import { queueAdvice } from './lock-queues.js';
import { isOwnIdentity } from './locks.js';
import { settingFor } from './prevention/settings.js';
import { quoteLiteral } from './sql/identifiers.js';

const IDLE_LIMIT = 'idle_in_transaction_session_timeout';

/** What some wait events mean, to follow "is". The first that matches counts. */
const ACTIVITIES: [RegExp, string][] = [
  [/^IO\/BufFileRead/i, 'reading temporary files'],
  [/^IO\/BufFile/i, 'writing temporary files'],
  [/^IO\/(DataFile(Read|Prefetch)|AioIo)/i, 'reading from disk'],
  [/^(IO\/WAL|LWLock\/WAL)/i, 'writing WAL'],
  [/^IO\/DataFile/i, 'writing to disk'],
  [/^Timeout\/PgSleep/, 'sleeping in pg_sleep'],
  [/^Timeout\/VacuumDelay/, 'pausing for vacuum_cost_delay'],
  [/^Client\/ClientWrite/, 'sending results to its client'],
  [/^Client\/ClientRead/, 'receiving data from its client'],
  [/^IPC\/Checkpoint(Start|Done)/, 'waiting for a checkpoint'],
  [/^IPC\/BackupWaitWalArchive/, 'waiting for WAL to be archived'],
  [/^IPC\/CitusWorker/, 'waiting for other nodes'],
  [/^Lock\//, 'waiting for locks that keep changing hands'],
];

/** What a crowd in one wait means, and what usually helps. The first that matches counts. */
const MEANINGS: [RegExp, string, string][] = [
  [
    /^(LWLock\/WALWrite|IO\/WAL(Write|Sync)|Timeout\/CommitDelay)/i,
    'commits wait for WAL to reach the disk',
    "Check the WAL disk's latency and commit_delay. Fewer, larger transactions need fewer writes.",
  ],
  [
    /^LWLock\/WAL(Insert|BufMapping)/i,
    'sessions compete to add records to WAL',
    'Write less at once, drop indexes that nobody uses, or raise wal_buffers.',
  ],
  [
    /^IPC\/SyncRep/,
    'commits wait for the synchronous standby',
    "Check the standby's disk and the network to it.",
  ],
  [
    /^LWLock\/LockManager/,
    'sessions compete for the lock table',
    'Statements that lock many partitions or indexes cause it. Let the planner prune partitions, and drop unused indexes.',
  ],
  [
    /^(LWLock\/BufferContent|Buffer\/)/,
    'sessions compete for the same pages',
    'Look for a hot row or index page, such as the right end of an index on a sequence.',
  ],
  [
    /^(LWLock\/BufferMapping|IO\/DataFile(Read|Prefetch)|IPC\/BufferIO|IO\/AioIo)/i,
    'the pages that they need are not in memory',
    'Look for a plan that reads too much, or give the server more memory.',
  ],
  [
    /^IO\/BufFile/i,
    'sorts and hashes spill to temporary files',
    'Raise work_mem for those statements, or make them handle fewer rows.',
  ],
  [
    /^IO\/DataFile/i,
    'sessions write pages to disk themselves',
    "Check the disk's latency, and whether checkpoints and the background writer keep up.",
  ],
  [
    /^LWLock\/MultiXact/i,
    'many transactions have locked the same rows',
    'Foreign keys to a few hot rows, and SELECT FOR SHARE, cause it.',
  ],
  [
    /^LWLock\/Subtrans/i,
    'sessions look up the parents of subtransactions',
    'Use fewer than 64 savepoints in a transaction, and end long transactions.',
  ],
  [
    /^(LWLock\/ProcArray|IPC\/ProcArrayGroupUpdate)/,
    'sessions compete to take snapshots and end transactions',
    'Run fewer sessions at once, as with a pooler.',
  ],
  [/^Timeout\/PgSleep/, 'they sleep in pg_sleep', 'Each of them takes a connection meanwhile.'],
  [
    /^LWLock\//,
    "sessions compete for one of the server's internal locks",
    'Run fewer of these statements at once.',
  ],
];

function holdingsOf(node: Node): string | undefined {
  const objects = locksHeldBy(node)
    .filter((lock) => !isOwnIdentity(lock) && !['shard', 'index'].includes(lockObjectOf(lock).kind))
    .sort((a, b) => LOCK_MODES.indexOf(b.mode) - LOCK_MODES.indexOf(a.mode))
    .map(({ object }) => object);
  const holdings = [
    ...(objects.length > 0 ? [`locks on ${listOf(distinct(objects), 2)}`] : []),
    ...lockGroupsOf(node).slice(0, 1).map(describeGroup),
  ];
  if (holdings.length > 0) return holdings.join(', and ');
  return node.prepared || node.backend?.hasTransactionId || node.backend?.xmin !== undefined
    ? 'back vacuum'
    : hasUnreadLocks(node)
      ? 'whatever it has locked since the lock table was read'
      : undefined;
}

function horizonAdvice({ kind, slot, pid }: HorizonHolder, node: Node): string {
  const then = 'Then vacuum the table.';
  if (kind === 'prepared') return `Have its owner or a superuser commit it or roll it back. ${then}`;
  if (kind === 'session' || node.instance.isStandby) {
    const limit = settingFor(node, IDLE_LIMIT) ? ` ${IDLE_LIMIT} sets a limit.` : '';
    return `End that transaction. ${then}${node.activity === 'idle in transaction' ? limit : ' Long reports do less harm on a standby without feedback.'}`;
  }
  if (kind === 'feedback')
    return `End the oldest transaction on that standby; name the standby too, to see which it is. ${then} With hot_standby_feedback = off, it would cancel such a query instead.`;
  return pid === null
    ? `Bring its consumer back, or if that is gone for good, run SELECT pg_drop_replication_slot(${quoteLiteral(slot ?? '')}); ${then}`
    : `Find out why its consumer does not confirm what it is sent. ${then}`;
}

export const WORDS: Words = {
  activityIn: (event) => ACTIVITIES.find(([pattern]) => pattern.test(event))?.[1],
  crowdIn(event) {
    const found = MEANINGS.find(([pattern]) => pattern.test(event));
    return found && { meaning: found[1], advice: found[2] };
  },
  queueAdvice,
  horizonAdvice,
  holdingsOf,
  idleAdvice: (node) =>
    `Have its client commit or roll back${settingFor(node, IDLE_LIMIT) ? `; ${IDLE_LIMIT} sets a limit` : ''}`,
  noticeAdvice: {
    'connection-slots':
      'With none left, only roles that have reserved slots can connect. Close idle connections or shrink the largest pool; raising max_connections needs a restart.',
    'pool-exhausted': 'If this client is a PgBouncer, name its admin database too.',
    'ended-deadlocks':
      "Each failed one statement. The server's log has the statements; taking locks in one order prevents it.",
  },
  findPrepared: 'Find its gid in pg_prepared_xacts, and commit or roll it back as its owner or a superuser',
  shell: 'psql',
  links: 'dblink or a foreign table',
};
