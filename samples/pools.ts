import { setTimeout as sleep } from 'node:timers/promises';
import type pg from 'pg';
import { sample } from './postgres-locks.js';
import { findPgBouncer, ScratchPgBouncer, type PoolerSettings } from './scratch-pgbouncer.js';
import { Actor, type Sample, type Stage } from './stage.js';

const PATIENCE_MILLIS = 30_000;

/** A PgBouncer in front of a stage, and the clients that go through it. */
export class PooledStage {
  private constructor(
    private readonly stage: Stage,
    readonly pooler: ScratchPgBouncer,
  ) {}

  static async open(stage: Stage, settings?: PoolerSettings): Promise<PooledStage> {
    const pooler = new ScratchPgBouncer(findPgBouncer()!, stage.server, settings);
    stage.server.companions.push(pooler);
    stage.onClose(() => pooler.remove());
    await pooler.start();
    stage.poolerUris.push(pooler.consoleUri);
    return new PooledStage(stage, pooler);
  }

  connect(application: string, config: pg.ClientConfig = {}): Promise<pg.Client> {
    return this.pooler.connect({ database: this.stage.database, application_name: application, ...config });
  }

  /** A client that has run these statements. Its pid is that of the backend that then served it. */
  async session(application: string, statements: string[], config?: pg.ClientConfig): Promise<Actor> {
    const client = await this.connect(application, config);
    for (const sql of statements) await client.query(sql);
    const { pid } = (await client.query<{ pid: number }>('select pg_backend_pid() as pid')).rows[0]!;
    const waiting = `select from pg_locks where not granted and pid = ${pid}`;
    return new Actor(client, pid, async () => (await this.stage.admin.query(waiting)).rows.length > 0);
  }

  /** Clients that have each sent a statement, and are now queued. They have no pid. */
  async queue(clients: number, application: string, config?: pg.ClientConfig): Promise<Actor[]> {
    const [before, actors] = [await this.queued(), [] as Actor[]];
    while (actors.length < clients) {
      const client = await this.connect(application, config);
      actors.push(new Actor(client, 0, () => Promise.resolve(false)).start('select 1'));
    }
    await this.untilQueued(before + clients);
    return actors;
  }

  async untilQueued(clients: number): Promise<void> {
    for (const deadline = Date.now() + PATIENCE_MILLIS; (await this.queued()) < clients; await sleep(20))
      if (Date.now() > deadline) throw new Error(`${clients} clients never queued`);
  }

  async queued(): Promise<number> {
    const pools = await this.pooler.command<{ cl_waiting: number }>('show pools');
    return pools.reduce((sum, pool) => sum + pool.cl_waiting, 0);
  }
}

function pooled(
  name: string,
  finding: Sample['finding'],
  about: string,
  play: (stage: Stage, pool: PooledStage) => ReturnType<Sample['stage']>,
): Sample {
  return {
    ...sample(name, finding, about, async (stage) => play(stage, await PooledStage.open(stage))),
    obstacle: () => (findPgBouncer() ? undefined : 'PgBouncer is not installed (Debian has it as pgbouncer)'),
  };
}

const update = (id: number): string => `update t set v = v + 1 where id = ${id}`;

export const POOL_SAMPLES: Sample[] = [
  pooled(
    'full-pool',
    'blocked',
    "Idle transactions fill PgBouncer's pool, and 30 clients queue where the server cannot see them",
    async (_stage, pool) => {
      const a = await pool.session('billing', ['begin', update(1)]);
      const b = await pool.session('billing', ['begin', update(2)]);
      await pool.queue(30, 'checkout');
      return { a, b };
    },
  ),
  pooled(
    'pool-behind-lock',
    'blocked',
    "The sessions of PgBouncer's pool all wait for one lock, and more clients queue behind them",
    async (stage, pool) => {
      const a = await stage.session('migrate', 'begin', 'lock table t');
      const b = await (await pool.session('checkout', [])).block(update(1));
      const c = await (await pool.session('checkout', [])).block(update(2));
      await pool.queue(10, 'checkout');
      return { a, b, c };
    },
  ),
  pooled(
    'pool-deadlock',
    'deadlock',
    'Each session of a pool calls dblink through that same pool',
    async (stage, pool) => {
      await stage.admin.query('create extension dblink');
      const a = await pool.session('audit', ['begin']);
      const b = await pool.session('audit', ['begin']);
      const address = `port=${pool.pooler.port} dbname=${stage.database}`;
      for (const actor of [a, b])
        actor.start(`select dblink_exec('${address}', 'insert into t values (0, 0)')`);
      await pool.untilQueued(2);
      return { a, b };
    },
  ),
  pooled(
    'busy-pool',
    'contended',
    "40 clients take turns on PgBouncer's two connections: the queue moves, and never drains",
    async (_stage, pool) => {
      const clients: pg.Client[] = [];
      while (clients.length < 40) clients.push(await pool.connect('checkout'));
      for (const [id, client] of clients.entries())
        void (async () => {
          for (;;) {
            await client.query(`begin; ${update(id + 1)} /*controller='orders'*/`);
            await sleep(150);
            await client.query('commit');
          }
        })().catch(() => undefined);
      // Until each has had a turn, nobody has waited for a whole round.
      await sleep(3000);
      return {};
    },
  ),
  pooled(
    'queued-monitor',
    'blocked',
    "waitgraph's own connection through a full pool queues with the rest",
    async (stage, pool) => {
      const a = await pool.session('billing', ['begin', update(1)]);
      const b = await pool.session('billing', ['begin', update(2)]);
      stage.poolerUris.push(pool.pooler.uri(stage.database));
      return { a, b };
    },
  ),
  sample(
    'exhausted-pool',
    null,
    "Five transactions each want a second connection from their application's own pool of five",
    async (stage) => {
      const actors: Record<string, Actor> = {};
      for (const [index, letter] of [...'abcde'].entries())
        actors[letter] = await stage.session('checkout', 'begin', update(index + 1));
      await stage.until(
        "select from pg_stat_activity where application_name = 'checkout' having now() - max(state_change) > '5s'",
      );
      return actors;
    },
  ),
];
