import type { Archiving, Background, HorizonHolder } from '../../../observation/types.js';
import { DeadRows, holdersQuery } from './dead-rows.js';
import { Names, type CatalogRead } from './names.js';
import { readArchiving } from './server-work.js';
import { dialectOf, millisOf, selectJson, type Session } from './session.js';
import {
  runsSubscriptions,
  Subscriptions,
  subscriptionsQuery,
  type SubscriptionRow,
} from './subscriptions.js';
import { millis, type OwnViews, type Views } from './views.js';

/** While all is well, this is how late trouble may be noticed. */
const PERIOD_MILLIS = 10_000;
const DEFAULT_RETRY_MILLIS = 5000;

interface Row {
  readAt: number;
  holders: HorizonHolder[] | null;
  subscriptions: SubscriptionRow[] | null;
  slots: Background['slots'] | null;
  hasArchiveFailed: boolean | null;
  upstream: Background['upstream'] | null;
}

const listOf = (query: string): string => `(select json_agg(item) from (${query}) as item)`;
const hasProcess = ({ activity }: Views, type: string): boolean =>
  activity.some(({ backend_type }) => backend_type === type);
const archives = ({ settings }: Session, { self }: OwnViews): boolean =>
  settings.get('archive_mode') === 'always' || (settings.get('archive_mode') === 'on' && !self.isStandby);

/** A command that is not found, or is killed, takes the archiver with it and is not counted. It is listed from PostgreSQL 14. */
const lacksArchiver = (session: Session, views: OwnViews): boolean =>
  archives(session, views) &&
  session.engine.versionNumber >= 140000 &&
  hasProcess(views, 'checkpointer') &&
  !hasProcess(views, 'archiver');

function queryFor(session: Session, views: OwnViews): string {
  const { isStandby } = views.self;
  const hasLogicalWal = session.settings.get('wal_level') === 'logical' && !isStandby;
  const parts: Record<keyof Row, string | false> = {
    readAt: millis('clock_timestamp()'),
    holders: !isStandby && listOf(holdersQuery(session, views)),
    subscriptions: runsSubscriptions(session, views) && listOf(subscriptionsQuery(session)),
    slots:
      hasLogicalWal &&
      listOf(`select slot_name as name, pg_current_wal_lsn() - confirmed_flush_lsn as "behindBytes"
        from pg_get_replication_slots() where confirmed_flush_lsn is not null`),
    hasArchiveFailed:
      archives(session, views) &&
      "(select last_failed_time > coalesce(last_archived_time, '-infinity') from pg_stat_get_archiver())",
    // A role that may not read primary_conninfo finds no row.
    upstream:
      isStandby &&
      `case when ${hasProcess(views, 'walreceiver') ? "(pg_stat_get_wal_receiver()).status = 'streaming'" : 'false'} then '{"isStreaming": true, "position": null, "replayedAt": null}'
        else (select json_build_object('isStreaming', false, 'position', pg_last_wal_replay_lsn() - '0/0',
            'replayedAt', ${millis('pg_last_xact_replay_timestamp()')})
          from pg_settings where name = 'primary_conninfo' and setting <> '') end`,
  };
  return `select ${Object.entries(parts)
    .map(([name, part]) => `${part || 'null'} as "${name}"`)
    .join(', ')}`;
}

/** Reads how the server's own work gets on: now and then, and in every look while something is amiss. */
export class BackgroundReader {
  known: Background | undefined;
  private readonly deadRows = new DeadRows();
  private readonly subscriptions = new Subscriptions();
  private dueAt = 0;

  constructor(private readonly session: Session) {}

  note(views: OwnViews, names: Names): CatalogRead {
    return async (inDatabase) => {
      if (!dialectOf(this.session).hasWaitDetails || !this.isDue(views)) return;
      const home = views.self.database;
      let row: Row | undefined;
      let archiving: Archiving | undefined;
      await inDatabase(home, async (connection) => {
        this.dueAt = performance.now() + PERIOD_MILLIS;
        [row] = await selectJson<Row>(connection, queryFor(this.session, views), names.encoding(home));
        if (row?.hasArchiveFailed || lacksArchiver(this.session, views))
          archiving = await readArchiving(this.session);
      });
      if (!row) return;
      const holders = row.holders ?? [];
      const tables = await this.deadRows.read(holders, views, names, inDatabase);
      this.known = {
        readAt: row.readAt,
        retryMillis:
          millisOf(this.session.settings.get('wal_retrieve_retry_interval')) ?? DEFAULT_RETRY_MILLIS,
        subscriptions: await this.subscriptions.complete(row.subscriptions ?? [], names, inDatabase),
        slots: row.slots ?? [],
        ...(archiving && { archiving }),
        ...(row.upstream && { upstream: row.upstream }),
        ...(tables.length > 0 && { horizon: { holders, tables } }),
      };
    };
  }

  private isDue(views: OwnViews): boolean {
    const { known } = this;
    if (performance.now() >= this.dueAt) return true;
    if (!known) return false;
    const { archiving, horizon, upstream, subscriptions } = known;
    const isGone = (pid: number | null): boolean => !views.activity.some((row) => row.pid === pid);
    return (
      (archiving ?? horizon) !== undefined ||
      (upstream !== undefined && !(upstream.isStreaming && hasProcess(views, 'walreceiver'))) ||
      subscriptions.some(({ applyPid, uncopied }) => isGone(applyPid) || uncopied !== null)
    );
  }
}
