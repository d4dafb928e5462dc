import type { Archiving, Checkpoint, Instance } from '../../../observation/types.js';
import { millisOf, onlyRow, select, type Session } from './session.js';
import { micros, toMillis, type Micros, type Views } from './views.js';

export type ServerWork = Pick<Instance, 'checkpoint' | 'archiving'>;

/** Before PostgreSQL 15 the counters come from the statistics collector, which may be slow. */
const PATIENCE = 'set local statement_timeout = 500';
/** More than our own connection reads of the catalogs, which is about 60 pages on a cold PostgreSQL 13. */
const FEW_PAGES = 200;

interface Counters {
  written: number;
  allocated: number;
  nextXid: string;
  countedAt: Micros;
}

const checkpoints = new WeakMap<Session, { first: Counters; mark: string; since: number }>();

/** How the checkpointer and the archiver get on, each only while a session waits for it. */
export async function readServerWork(session: Session, views: Views): Promise<ServerWork> {
  const isAwaited = (events: RegExp): boolean =>
    views.activity.some(({ state, wait_event }) => state === 'active' && events.test(wait_event ?? ''));
  const work: ServerWork = {};
  if (isAwaited(/^(Checkpoint(Start|Done)|RegisterSyncRequest)$/))
    work.checkpoint = await readCheckpoint(session, views);
  else checkpoints.delete(session);
  if (isAwaited(/^BackupWaitWalArchive$/)) work.archiving = await readArchiving(session);
  return work;
}

async function readCheckpoint(session: Session, { activity }: Views): Promise<Checkpoint> {
  const written =
    session.engine.versionNumber >= 170000
      ? 'pg_stat_get_checkpointer_buffers_written()'
      : 'pg_stat_get_bgwriter_buf_written_checkpoints()';
  const [, rows] = await select<[object, Counters]>(
    session,
    PATIENCE,
    `select ${written}::float8 as written, pg_stat_get_buf_alloc()::float8 as allocated,
      txid_snapshot_xmax(txid_current_snapshot()) as "nextXid",
      ${micros('coalesce(pg_stat_get_snapshot_timestamp(), clock_timestamp())')} as "countedAt"`,
  );
  const now = onlyRow(rows);
  const countedAt = toMillis(now.countedAt);
  const checkpointer = activity.find(({ backend_type }) => backend_type === 'checkpointer');
  const mark = `${now.written} ${checkpointer?.wait_event}`;
  const before = checkpoints.get(session);
  const first = before?.first ?? now;
  const since = before?.mark === mark ? before.since : countedAt;
  checkpoints.set(session, { first, mark, since });
  return {
    stillSince: since,
    stillMillis: Math.round(countedAt - since),
    maySkipPages: now.nextXid !== first.nextXid || now.allocated - first.allocated > FEW_PAGES,
    timeoutMillis: millisOf(session.settings.get('checkpoint_timeout')),
  };
}

/** A backlog may have thousands of files, so they are listed again only once the archiver has moved on. */
const backlogs = new WeakMap<Session, { mark: string; since: Micros | null }>();

export async function readArchiving(session: Session): Promise<Archiving> {
  type Row = { archived: Micros | null; failed: Micros | null; file: string | null; mayList: boolean };
  const [, rows] = await select<[object, Row]>(
    session,
    PATIENCE,
    `select ${micros('last_archived_time')} as archived, ${micros('last_failed_time')} as failed,
        last_failed_wal as file, has_function_privilege('pg_ls_archive_statusdir()', 'execute') as "mayList"
      from pg_stat_get_archiver()`,
  );
  const { archived, failed, file, mayList } = onlyRow(rows);
  const mark = `${archived} ${file}`;
  let backlog = backlogs.get(session);
  if (mayList && !(backlog?.since && backlog.mark === mark)) {
    const [oldest] = await select<[{ since: Micros | null }]>(
      session,
      `select ${micros('min(modification)')} as since from pg_ls_archive_statusdir() where name like '%.ready'`,
    );
    backlogs.set(session, (backlog = { mark, since: onlyRow(oldest).since }));
  }
  return {
    archivedAt: toMillis(archived),
    pendingSince: toMillis(backlog?.since ?? null),
    failure: file === null || failed === null ? null : { file, at: toMillis(failed) },
  };
}
