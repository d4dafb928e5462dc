import type { Instance } from '../../../observation/types.js';
import { catalogsAreFree } from './names.js';
import { select, type Session } from './session.js';
import type { OwnViews } from './views.js';

/** Before PostgreSQL 15, each reading makes the statistics collector write its files out. */
const COSTLY = { beforeVersion: 150000, firstAfterMillis: 900, everyMillis: 10_000, patienceMillis: 500 };
/** Greenplum 6 can wait for a slow collector past any time limit, which would cost us the whole look. */
const OLDEST_VERSION = 130000;
const PAUSE_AFTER_FAILURE_MILLIS = 60_000;
const LIST_LIFETIME_MILLIS = 30_000;

export interface CounterRow {
  oid: number;
  deadlocks: string;
  commits: string;
  rollbacks: string;
}

export type Counters = Pick<Instance, 'deadlocks' | 'transactions'>;

const COUNTER = `oid, pg_stat_get_db_deadlocks(oid) as deadlocks,
  pg_stat_get_db_xact_commit(oid) as commits, pg_stat_get_db_xact_rollback(oid) as rollbacks`;

/** How many deadlocks and transactions the server has ended in each database. */
export class DatabaseCounters {
  private counters: Counters = {};
  private databases = new Map<number, string>();
  private listedAt = -Infinity;
  private dueAt: number;
  private readonly isCostly: boolean;

  constructor(private readonly session: Session) {
    this.isCostly = session.engine.versionNumber < COSTLY.beforeVersion;
    const firstAt = this.isCostly ? performance.now() + COSTLY.firstAfterMillis : 0;
    this.dueAt = session.engine.versionNumber < OLDEST_VERSION ? Infinity : firstAt;
  }

  /** Once the databases are known this needs no catalog, and goes with the views. Its rows are for `note`. */
  get query(): string | undefined {
    if (this.isCostly || this.databases.size === 0) return undefined;
    return `select ${COUNTER} from unnest('{${[...this.databases.keys()].join()}}'::oid[]) as oid
      where pg_stat_get_db_deadlocks(oid) + pg_stat_get_db_xact_rollback(oid) > 0`;
  }

  note(rows: CounterRow[]): void {
    const byName = <T>(
      field: 'deadlocks' | 'rollbacks',
      valueOf: (row: CounterRow) => T,
    ): Record<string, T> =>
      Object.fromEntries(
        rows.filter((row) => row[field] !== '0').map((row) => [this.databases.get(row.oid)!, valueOf(row)]),
      );
    this.counters = {
      deadlocks: byName('deadlocks', ({ deadlocks }) => Number(deadlocks)),
      transactions: byName('rollbacks', ({ commits, rollbacks }) => ({
        commits: Number(commits),
        rollbacks: Number(rollbacks),
      })),
    };
  }

  /** Empty until they are known. */
  async read(views: OwnViews): Promise<Counters> {
    const now = performance.now();
    const isListed =
      now - this.listedAt < LIST_LIFETIME_MILLIS &&
      views.activity.every(({ datid }) => !datid || this.databases.has(datid));
    if ((isListed && !this.isCostly) || now < this.dueAt || !catalogsAreFree(views)(views.self.database))
      return this.counters;
    try {
      const [, rows] = await select<[object, CounterRow & { name: string }]>(
        this.session,
        `set local statement_timeout = ${COSTLY.patienceMillis}`,
        `select datname as name, ${COUNTER} from pg_database`,
      );
      this.databases = new Map(rows.map(({ oid, name }) => [oid, name]));
      this.listedAt = now;
      this.note(rows);
      if (this.isCostly) this.dueAt = now + COSTLY.everyMillis;
    } catch {
      this.dueAt = now + PAUSE_AFTER_FAILURE_MILLIS;
    }
    return this.counters;
  }
}
