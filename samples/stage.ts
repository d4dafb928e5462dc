import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import type { Finding, LinkedVerdict } from '../collector/verdict/verdict.js';
import { WatchLoop } from '../collector/watch/loop.js';
import { LOOK_GAP_MILLIS, type Monitor } from '../collector/watch/monitor.js';
import { ScratchPostgres } from './scratch-postgres.js';
import type { ScratchServer } from './scratch.js';

const PATIENCE_MILLIS = 30_000;

export interface Sample<Place = Stage> {
  name: string;
  engine: 'PostgreSQL' | 'Greenplum' | 'Citus' | 'MariaDB';
  about: string;
  /** What it comes to once it has settled. */
  finding: Finding['kind'] | null;
  /** Why it cannot be staged here, although its engine is installed. */
  obstacle?(): string | undefined;
  /** Must end before the stage closes or its server is removed. */
  tidy?(): Promise<void>;
  /** Leaves the hang in place, and returns its sessions by letter. */
  stage(stage: Place): Promise<Record<string, Actor<Client>>>;
}

/** Makes samples that share an engine and their tables. */
export function samplesOn(engine: Sample['engine'], prepare: (stage: Stage) => Promise<void>) {
  return (name: string, finding: Sample['finding'], about: string, play: Sample['stage']): Sample => ({
    name,
    engine,
    about,
    finding,
    stage: (stage) => prepare(stage).then(() => play(stage)),
  });
}

interface Client {
  query(sql: string): Promise<unknown>;
}

/** One client session in a staged hang. */
export class Actor<Connection extends Client = pg.Client> {
  /** Settles when the statement last started ends: with its error, or null. */
  outcome: Promise<Error | null> = Promise.resolve(null);
  isBusy = false;

  constructor(
    readonly client: Connection,
    readonly pid: number,
    private readonly waitsForLock: () => Promise<boolean>,
  ) {}

  async run(...statements: string[]): Promise<this> {
    for (const sql of statements) await this.client.query(sql);
    return this;
  }

  /** Starts a statement and leaves it running. */
  start(sql: string): this {
    this.isBusy = true;
    this.outcome = this.client
      .query(sql)
      .then(
        () => null,
        (error: Error) => error,
      )
      .finally(() => (this.isBusy = false));
    return this;
  }

  /** Starts a statement, and returns once it has ended or waits for a lock. */
  attempt(sql: string): Promise<this> {
    return this.start(sql).untilEndedOrBlocked(sql);
  }

  async untilEndedOrBlocked(what = 'a statement'): Promise<this> {
    for (
      const deadline = Date.now() + PATIENCE_MILLIS;
      this.isBusy && !(await this.waitsForLock());
      await sleep(5)
    ) {
      if (Date.now() > deadline) throw new Error(`neither ended nor blocked: ${what}`);
    }
    return this;
  }

  async block(sql: string): Promise<this> {
    await this.attempt(sql);
    if (!this.isBusy) throw new Error(`did not block: ${sql}`, { cause: await this.outcome });
    return this;
  }
}

export type StagedServer = Pick<ScratchServer, 'uri' | 'connect' | 'lockWaits'>;

/** A database of its own, and the sessions opened in it. */
export class Stage<Server extends StagedServer = ScratchServer> {
  /** What is watched of the poolers in front of it. */
  readonly poolerUris: string[] = [];
  private readonly actors: Actor[] = [];
  private readonly others: Stage[] = [];
  private readonly undoings: (() => Promise<unknown>)[] = [];

  private constructor(
    readonly server: Server,
    readonly database: string,
    readonly admin: pg.Client,
  ) {}

  static async open<Server extends StagedServer>(
    server: Server,
    database: string,
    options = '',
  ): Promise<Stage<Server>> {
    const creator = await server.connect();
    await creator
      .query(`create database ${pg.escapeIdentifier(database)} ${options}`)
      .finally(() => creator.end());
    return new Stage(server, database, await server.connect({ database, application_name: 'stage' }));
  }

  get uri(): string {
    return this.server.uri(this.database);
  }

  /** Every server that the hang involves. */
  get uris(): string[] {
    return [...[this, ...this.others].map(({ uri }) => uri), ...this.poolerUris];
  }

  /** A second PostgreSQL server: one of its own with a database of the same name, or a standby of this one. */
  async otherServer(
    this: Stage,
    kind: 'primary' | 'standby',
    settings: Record<string, string | number> = {},
  ): Promise<Stage> {
    const server = new ScratchPostgres(this.server.programs, settings);
    this.server.companions.push(server);
    await (kind === 'primary' ? server.start() : server.follow(this.server));
    const { database } = this;
    const other =
      kind === 'primary'
        ? await Stage.open(server, database)
        : new Stage<ScratchServer>(
            server,
            database,
            await server.connect({ database, application_name: 'stage' }),
          );
    this.others.push(other);
    return other;
  }

  /** Runs first when the stage closes. */
  onClose(undo: () => Promise<unknown>): void {
    this.undoings.push(undo);
  }

  /** Changes a setting of the whole server until the stage closes. */
  async configure(name: string, value: string): Promise<void> {
    const alter = async (change: string): Promise<void> => {
      await this.admin.query(`alter system ${change}`);
      await this.admin.query('select pg_reload_conf()');
    };
    this.onClose(() => alter(`reset ${name}`));
    await alter(`set ${name} = ${pg.escapeLiteral(value)}`);
    await this.until(`select where current_setting('${name}') = ${pg.escapeLiteral(value)}`);
  }

  /** Returns once the query has a row. */
  async until(sql: string): Promise<void> {
    for (
      const deadline = Date.now() + PATIENCE_MILLIS;
      (await this.admin.query(sql)).rowCount === 0;
      await sleep(10)
    )
      if (Date.now() > deadline) throw new Error(`never came true: ${sql}`);
  }

  /** Returns once `count` processes show a wait event of this type or name. */
  untilWaiting(event: string, count = 1): Promise<void> {
    return this.until(
      `select from pg_stat_activity where lower(${pg.escapeLiteral(event)}) in (lower(wait_event), lower(wait_event_type))
        having count(*) >= ${count}`,
    );
  }

  /** A session that has run these statements. */
  async session(application: string, ...statements: string[]): Promise<Actor> {
    return (await this.actor(application)).run(...statements);
  }

  async actor(application: string, config: pg.ClientConfig = {}): Promise<Actor> {
    const client = await this.server.connect({
      database: this.database,
      application_name: application,
      ...config,
    });
    const { lockWaits } = this.server;
    const { rows } = await client.query<{ pid: number; id: string }>(
      `select pg_backend_pid() as pid, ${lockWaits.sessionId}::text as id`,
    );
    const { pid, id } = rows[0]!;
    const waiting = lockWaits.of(id);
    const actor = new Actor(client, pid, async () => (await this.admin.query(waiting)).rows.length > 0);
    this.actors.push(actor);
    return actor;
  }

  /** Ends every session and prepared transaction, so that the server can be used again. */
  async close(): Promise<void> {
    for (const undo of this.undoings) await undo();
    await Promise.all(this.others.map(({ server }) => server.remove()));
    const pids = this.actors.map(({ pid }) => pid);
    await this.admin.query('select pg_terminate_backend(pid) from pg_stat_activity where pid = any ($1)', [
      pids,
    ]);
    for (const { client } of this.actors) client.connection.stream.destroy();
    while (
      (await this.admin.query('select 1 from pg_stat_activity where pid = any ($1)', [pids])).rows.length > 0
    )
      await sleep(10);
    const prepared = await this.admin.query<{ gid: string }>(
      'select gid from pg_prepared_xacts where database = current_database()',
    );
    for (const { gid } of prepared.rows) await this.admin.query(`rollback prepared ${pg.escapeLiteral(gid)}`);
    await this.admin.end();
  }
}

/** Some hangs take a moment to form. Looks until two verdicts in a row agree on the sample's kind of finding. */
export async function settledVerdict(
  monitor: Monitor,
  { finding }: Pick<Sample, 'finding'>,
  signal?: AbortSignal,
): Promise<LinkedVerdict> {
  const shapeOf = ({ findings }: LinkedVerdict): string =>
    findings.map(({ kind, roots, blocked }) => [kind, roots.length, blocked.length]).join();
  let verdict = await monitor.snapshot();
  for await (const next of new WatchLoop(monitor, LOOK_GAP_MILLIS).verdicts(signal, PATIENCE_MILLIS)) {
    const before = shapeOf(verdict);
    verdict = next;
    if (shapeOf(verdict) === before && (verdict.findings[0]?.kind ?? null) === finding) break;
  }
  signal?.throwIfAborted();
  return verdict;
}
