import { distinct } from '../../../collections.js';
import type { BloatedTable, HorizonHolder } from '../../../observation/types.js';
import { activitySource } from './activity-source.js';
import { Names, type InDatabase } from './names.js';
import { selectJson, type Session } from './session.js';
import { FIRST_USER_OID, millis, toMillis, type OwnViews, type Views } from './views.js';

/** Fewer dead rows slow nothing down. The share is the one at which autovacuum sets to work by default. */
const PILE = { rows: 10_000, share: 0.2 };
/** A holder that is younger than this must have rested, or run for long, before any table is looked at. */
const OLD = { transactions: 5000, restingMillis: 1000, runningMillis: 10_000 };
/** Every table's counters are read, so that may take only this share of the time. Another database costs a connection too. */
const PACE = { share: 0.0003, leastMillis: 2000, visitMillis: 30_000 };
const MOST = { holders: 5, tables: 3, otherDatabases: 2 };

/** Each holder, the oldest first. To plan a part costs more than to run it, so those that would be empty are left out. */
export function holdersQuery(session: Session, { activity, prepared }: OwnViews): string {
  const parts = [
    `select case when active and slot_type = 'physical' then 'feedback' else 'slot' end, active_pid, slot_name::text,
        coalesce(xmin, catalog_xmin), null::oid, xmin is null from pg_get_replication_slots()`,
    // Vacuums hold nobody back, and a worker has its leader's snapshot.
    activity.some(({ has_xid, backend_xmin }) => has_xid || backend_xmin !== null) &&
      `select case when backend_type = 'walsender' and datid is null then 'feedback' else 'session' end, pid, null,
          case when age(backend_xid) > age(backend_xmin) then backend_xid else coalesce(backend_xmin, backend_xid) end, datid, false
        from ${activitySource(session)}
        where pid <> pg_backend_pid() and coalesce(backend_type, '') not in ('autovacuum worker', 'parallel worker')
          and lower(left(ltrim(query), 6)) <> 'vacuum'`,
    prepared.length > 0 && "select 'prepared', null, null, transaction, dbid, false from pg_prepared_xact()",
  ];
  return `select kind, pid, slot, xid::text::int8 as xid, age(xid) as age, database::int8, "catalogsOnly"
    from (${parts.filter(Boolean).join(' union all ')}) as holders (kind, pid, slot, xid, database, "catalogsOnly")
    where xid is not null and age(xid) > 0 order by 5 desc limit ${MOST.holders}`;
}

const TABLES = `select current_database() as "databaseName", c.oid < ${FIRST_USER_OID} as "isCatalog", dead, live,
      quote_ident(nspname) || '.' || quote_ident(relname) as name,
      ${millis('greatest(pg_stat_get_last_vacuum_time(c.oid), pg_stat_get_last_autovacuum_time(c.oid))')} as "vacuumedAt"
    from (select oid, relname, relnamespace, pg_stat_get_dead_tuples(oid) as dead, pg_stat_get_live_tuples(oid) as live
      from pg_class where relkind in ('r', 'm') and relpersistence <> 't' and pg_stat_get_dead_tuples(oid) >= ${PILE.rows}) as c
    join pg_namespace n on n.oid = relnamespace where dead >= ${PILE.share} * live order by dead desc limit ${MOST.tables}`;

const CHANGED_ROWS = 'pg_stat_get_db_tuples_updated(oid) + pg_stat_get_db_tuples_deleted(oid)';
const BUSIEST_DATABASES = `select oid::int8 from pg_database where datallowconn and datname <> current_database()
  and ${CHANGED_ROWS} >= ${PILE.rows} order by ${CHANGED_ROWS} desc limit ${MOST.otherDatabases}`;

/** Finds the tables whose dead rows pile up, but only while someone may be holding vacuum back there. */
export class DeadRows {
  private readonly byDatabase = new Map<number, { tables: BloatedTable[]; dueAt: number }>();
  private busiest = { databases: [] as number[], dueAt: 0 };

  async read(
    holders: HorizonHolder[],
    views: OwnViews,
    names: Names,
    inDatabase: InDatabase,
  ): Promise<BloatedTable[]> {
    const old = holders.filter((holder) => isOld(holder, views));
    if (old.length === 0) {
      for (const known of this.byDatabase.values()) known.tables = [];
      return [];
    }
    const home = views.self.database;
    if (old.some(({ database }) => database === null) && performance.now() >= this.busiest.dueAt)
      await inDatabase(home, async (connection) => {
        const rows = await selectJson<{ oid: number }>(connection, BUSIEST_DATABASES);
        this.busiest = { databases: rows.map(({ oid }) => oid), dueAt: performance.now() + PACE.visitMillis };
      });
    const databases = distinct(old.flatMap(({ database }) => database ?? [home, ...this.busiest.databases]));

    for (const database of databases) {
      if (performance.now() < (this.byDatabase.get(database)?.dueAt ?? 0)) continue;
      await inDatabase(database, async (connection) => {
        const askedAt = performance.now();
        const tables = await selectJson<Omit<BloatedTable, 'database'>>(
          connection,
          TABLES,
          names.encoding(database),
        );
        const readAt = performance.now();
        const costMillis = readAt - askedAt - views.self.roundTripMillis;
        const pause = Math.max(
          database === home ? PACE.leastMillis : PACE.visitMillis,
          costMillis / PACE.share,
        );
        this.byDatabase.set(database, {
          tables: tables.map((table) => ({ ...table, database })),
          dueAt: readAt + pause,
        });
      });
    }
    return databases
      .flatMap((database) => this.byDatabase.get(database)?.tables ?? [])
      .sort((a, b) => b.dead - a.dead);
  }
}

function isOld(
  { kind, pid, xid, age, catalogsOnly }: HorizonHolder,
  { activity, prepared, clock }: Views,
): boolean {
  if (kind === 'slot' && pid === null) return true;
  // A slot that is in use follows the catalogs at a distance.
  if (age >= OLD.transactions * (catalogsOnly ? 100 : 1)) return true;
  const session = kind === 'session' ? activity.find((row) => row.pid === pid) : undefined;
  const since =
    session?.state_change ?? prepared.find(({ transaction }) => Number(transaction) === xid)?.prepared;
  const limit = session?.state === 'active' ? OLD.runningMillis : OLD.restingMillis;
  return since !== undefined && clock - toMillis(since) >= limit;
}
