import type { Backend, Replication } from '../../../observation/types.js';
import { catalogsAreFree } from './names.js';
import { mayReportProgress, readProgress } from './progress.js';
import { readServerWork, type ServerWork } from './server-work.js';
import { dialectOf, millisOf, onlyRow, select, type Session } from './session.js';
import { readBlockers, type ActivityRow, type OwnViews, type Views } from './views.js';

/** Each question takes a lock that serializable transactions need. */
const SNAPSHOT_WAITERS_ASKED = 64;

const REPLICATION_EVENTS =
  /^(SyncRep|WaitForStandby|Replication(Slot|Origin)Drop|Logical(Sync|ApplySend|ParallelApplyState))/i;

const waitsOnReplication = ({ backend_type, wait_event_type, wait_event }: ActivityRow): boolean =>
  REPLICATION_EVENTS.test(wait_event ?? '') ||
  (backend_type === 'startup' && /^(Lock|Buffer(Pin)?|IPC)$/.test(wait_event_type ?? ''));

/** Facts about single backends, by pid. */
export type BackendDetails = {
  [Field in 'snapshotBlockers' | 'progress' | 'rowLockers']?: Record<number, NonNullable<Backend[Field]>>;
};

export type WaitDetails = BackendDetails & Pick<Views, 'replication'> & { serverWork?: ServerWork };

/** What only some waits call for. If it cannot be read, their targets are shown as unknown. */
export async function readWaitDetails(session: Session, views: OwnViews): Promise<WaitDetails> {
  if (!dialectOf(session).hasWaitDetails) return {};
  const { activity, self } = views;
  const deferred = activity
    .filter((row) => row.wait_event === 'SafeSnapshot')
    .slice(0, SNAPSHOT_WAITERS_ASKED)
    .map((row) => row.pid);
  const details: WaitDetails = {};
  try {
    if (deferred.length > 0)
      details.snapshotBlockers = await readBlockers(session, deferred, 'pg_safe_snapshot_blocking_pids');
    if (activity.some(waitsOnReplication)) details.replication = await readReplication(session);
    if (mayReportProgress(views)) {
      if (catalogsAreFree(views)(self.database))
        lastProgress.set(session, (details.progress = await readProgress(session)));
      else if (views.summary) details.progress = progressOfWaiters(session, views);
    } else lastProgress.delete(session);
    details.serverWork = await readServerWork(session, views);
  } catch {
    // The views that were read still stand.
  }
  return details;
}

const lastProgress = new WeakMap<Session, BackendDetails['progress']>();

/** One that has waited since the lock table was read has made no progress since. */
function progressOfWaiters(session: Session, { locks }: Views): BackendDetails['progress'] {
  const waiting = new Set(locks.filter(({ granted }) => !granted).map(({ pid }) => String(pid)));
  return Object.fromEntries(
    Object.entries(lastProgress.get(session) ?? {}).filter(([pid]) => waiting.has(pid)),
  );
}

async function readReplication(session: Session): Promise<Replication> {
  const bytes = (position: string): string => `(${position} - '0/0')::float8`;
  const [own, senders, activeSlots, subscribers] = await select<
    [
      { position: number | null; names: string; delay: string },
      Replication['senders'][number],
      Replication['activeSlots'][number],
      Replication['subscribers'][number],
    ]
  >(
    session,
    `select ${bytes('case when pg_is_in_recovery() then pg_last_wal_replay_lsn() else pg_current_wal_flush_lsn() end')}
        as position,
      current_setting('synchronous_standby_names') as names, current_setting('max_standby_streaming_delay') as delay`,
    `select pid, coalesce(sync_state in ('sync', 'quorum'), false) as synchronous,
        ${bytes('flush_lsn')} as flushed, ${bytes('replay_lsn')} as replayed
      from pg_stat_get_wal_senders()`,
    'select slot_name as name, active_pid as pid from pg_get_replication_slots() where active_pid is not null',
    'select subid as subscription, pid from pg_stat_get_subscription(null) where pid is not null',
  );
  const { position, names, delay } = onlyRow(own);
  return {
    position,
    synchronousNames: names,
    standbyDelayMillis: delay === '0' ? 0 : millisOf(delay),
    senders,
    activeSlots,
    subscribers,
  };
}
