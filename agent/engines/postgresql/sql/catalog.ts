import { labelOf } from '../../../connect/endpoint.js';
import { resolveTarget, type Target } from '../connect/target.js';
import { driverOf } from '../family/drivers.js';
import { PostgresqlAgent } from '../agent.js';
import { codeOf, InputError, messageOf } from '../../../errors.js';
import type { InstanceWatcher } from '../family/instance.js';
import type { Engine, Instance, Lock } from '../../../observation/types.js';
import { watchNamedServer } from '../family/open-session.js';
import { Names } from './names.js';
import { observeSql, readSql } from './reading.js';
import { observeRows } from './rows.js';
import { dialectOf, select } from './session.js';
import { readWalWrites } from './wal-writes.js';
import type { LockRow } from './views.js';

const ASK_AGAIN_MILLIS = 20_000;

export interface Relation {
  /** 0 for a catalog that all databases share. */
  database: number;
  oid: number;
  /** `pg_class.relkind`. */
  kind: string;
  /** Qualified, and quoted where SQL needs it. */
  name: string;
}

/** What tracing, holding and reports ask a server through SQL: ids for names, and names for ids. */
export class Catalog {
  readonly target: Target;
  private readonly watcher: InstanceWatcher;
  private readonly names: Names;
  private asked = new Set<string>();
  private askedSince = performance.now();

  constructor(
    private readonly given: string,
    env?: NodeJS.ProcessEnv,
  ) {
    this.target = resolveTarget(given, env);
    this.watcher = watchNamedServer(this.target);
    this.names = new Names((database, signal) => this.watcher.openDatabase(this.target, database, signal));
  }

  /** The server and the instances behind it, and the id of the database that was named. */
  async survey(): Promise<{ engine: Engine; instances: Instance[]; database: number }> {
    const reading = await this.watcher.read(readSql);
    if ('error' in reading) {
      const { what, fix } = this.watcher.blindSpotOf(reading);
      throw new Error(`${labelOf(this.watcher.endpoint)}: ${what}; ${fix}`);
    }
    const { instance } = observeSql(this.watcher, reading, this.names);
    const { engine } = reading.session;
    const { database } = reading.views.self;
    if (!driverOf(engine).isCluster) return { engine, instances: [instance], database };
    const agent = new PostgresqlAgent(this.given, this.target);
    return { engine, instances: await agent.look().finally(() => agent.close()), database };
  }

  /** As SQL would read the name for this user. The cast takes no lock on the relation. */
  relation(name: string, database: number): Promise<Relation> {
    return this.watcher.link.use(async (session) => {
      const literal = session.client.escapeLiteral.bind(session.client);
      const path = dialectOf(session).searchPath;
      try {
        const [, , [found]] = await select<
          [object, object, Omit<Relation, 'database'> & { shared: boolean }]
        >(
          session,
          "set local client_encoding = 'UTF8'",
          `select pg_catalog.set_config('search_path', ${literal(path)}, true)`,
          `select c.oid, relkind as kind, relisshared as shared,
              pg_catalog.concat_ws('.', pg_catalog.quote_ident(nspname), pg_catalog.quote_ident(relname)) as name
            from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid operator(pg_catalog.=) relnamespace
            where c.oid operator(pg_catalog.=) ${literal(name)}::pg_catalog.regclass::pg_catalog.oid`,
        );
        if (found) return { ...found, database: found.shared ? 0 : database };
      } catch (error) {
        if (!/^(42|3F|0A|22)/.test(codeOf(error))) throw error;
        if (!/^(42P01|3F000)$/.test(codeOf(error)))
          throw new InputError(`--relation ${name}: ${messageOf(error)}`);
      }
      throw new InputError(
        `there is no relation ${name} in database ${this.target.database}; write it as in SQL, with its schema and any quotes`,
      );
    });
  }

  /** Never throws, and takes seconds at most: ids stand in for names that cannot be read. */
  async describe(rows: LockRow[]): Promise<Lock[]> {
    const views = { clock: Date.now(), activity: [], prepared: [], locks: rows };
    if (performance.now() - this.askedSince > ASK_AGAIN_MILLIS)
      [this.asked, this.askedSince] = [new Set<string>(), performance.now()];
    const before = this.asked.size;
    for (const { locktype, database, relation, classid, objid } of rows) {
      if (relation !== null) this.asked.add(`${database}/${relation}`);
      else if (/^(object|resource queue|frozenid)$/.test(locktype))
        this.asked.add(`${database}/${classid}/${objid}`);
    }
    const reading = this.asked.size > before && (await this.watcher.read(readSql));
    if (reading && 'views' in reading) {
      // The activity shows which databases are new.
      await this.names.learn(this.watcher.link, reading.views, [
        { ...views, activity: reading.views.activity },
      ]);
    }
    return observeRows(views, this.names).locks;
  }

  walWrites(deadlocks: number[][]): Promise<Map<number, string[]>> {
    return this.watcher.link.use((session) => readWalWrites(session, deadlocks));
  }

  close(): void {
    this.watcher.link.close();
    this.names.close();
  }
}
