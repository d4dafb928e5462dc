import { groupBy } from '../../agent/collections.js';
import type { Backend } from '../../agent/observation/types.js';
import type { NoticeCheck } from './notice.js';

const FEWEST_SESSIONS = 5;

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

const eventOf = (backend: Backend | undefined): string | undefined =>
  backend?.waitEvent ? `${backend.waitEvent.type}/${backend.waitEvent.name}` : undefined;

/** Locks have findings of their own, and a busy server always has sessions that wait for their client's next message. */
export const commonWait: NoticeCheck = ({ sessions }) =>
  [...groupBy(sessions, ({ instance }) => instance).values()].flatMap((all) => {
    const active = all.filter(({ backend }) => backend!.state === 'active');
    const activeBefore = all.filter(({ earlier }) => earlier?.state === 'active');
    const [event, nodes] =
      [...groupBy(active, ({ backend }) => eventOf(backend))].find(
        ([, same]) => same.length * 2 > active.length,
      ) ?? [];
    if (!event || /^(Lock|Client)\//.test(event) || nodes!.length < FEWEST_SESSIONS) return [];
    // The work of such sessions is on other nodes, and is nothing that they have in common.
    if (nodes![0]!.event === 'worker') return [];
    const before = activeBefore.filter(({ earlier }) => eventOf(earlier) === event).length;
    if (before < FEWEST_SESSIONS || before * 2 <= activeBefore.length) return [];
    const [, meaning, advice] = MEANINGS.find(([pattern]) => pattern.test(event)) ?? [];
    return {
      kind: 'common-wait',
      nodes: nodes!,
      summary: `${nodes!.length} of ${active.length} active sessions wait on ${event}${meaning ? `: ${meaning}` : ''}.`,
      advice: advice ?? `Look ${event} up in the manual of the server or of the extension that reports it.`,
    };
  });
