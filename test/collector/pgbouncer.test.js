import { execFileSync } from 'node:child_process';
import { join } from 'node:path';
import pg from 'pg';
import { describe, expect, test } from 'vitest';
import { openConnection } from '../../dist/agent/engines/postgresql/connect/open.js';
import { noteLogin, queuedInPooler } from '../../dist/agent/engines/postgresql/connect/poolers.js';
import { resolveTarget } from '../../dist/agent/engines/postgresql/connect/target.js';
import { TimeoutError } from '../../dist/agent/errors.js';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { judgeLooks } from '../../dist/samples/capture.js';
import { POOL_SAMPLES, PooledStage } from '../../dist/samples/pools.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { findPgBouncer } from '../../dist/samples/scratch-pgbouncer.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { settledVerdict } from '../../dist/samples/stage.js';
import { report } from '../../dist/tui/reports/formats.js';
import { waitgraph } from '../support/cli.js';
import { readLooks, recordLooks } from '../support/recordings.js';
import {
  apply,
  settled,
  shapes,
  skipUnless,
  snapshot,
  usePostgres,
  watch,
  withoutHost,
} from '../support/servers.js';

const world = usePostgres({ max_connections: 50 });
const PATIENT = { timeout: 30_000 };
const clients = (count) => Array(count).fill('client');
const stageSample = (name) => POOL_SAMPLES.find((sample) => sample.name === name).stage(world.stage);
/** On a loaded machine a look can miss its deadline. */
async function seen(finding = 'blocked') {
  for (let tries = 3; ; tries--) {
    const verdict = await settled(world.stage.uris, finding);
    if (tries === 1 || verdict.blindSpots.every(({ minor }) => minor)) return verdict;
  }
}
const notices = (servers) =>
  withMonitor([servers].flat(), { stuckAfter: 0 }, async (monitor) => (await monitor.snapshot()).notices);
const succeed = async (actors) =>
  expect(await Promise.all(actors.map(({ outcome }) => outcome))).toEqual(actors.map(() => null));

/** As 12400 for 1.24. A release refuses a user's setting that it does not have. */
function versionOfPgBouncer() {
  const [, major, minor] = /(\d+)\.(\d+)/.exec(
    execFileSync(join(findPgBouncer(), 'pgbouncer'), ['-V'], { encoding: 'utf8' }),
  );
  return major * 10000 + minor * 100;
}

describe('PgBouncer', () => {
  skipUnless(findPgBouncer(), 'not installed: pgbouncer');
  const open = (settings) => PooledStage.open(world.stage, settings);
  const pooler = () => world.server.companions.at(-1);
  const drains = () =>
    expect
      .poll(async () => (await pooler().command('show pools')).some((pool) => pool.cl_waiting), PATIENT)
      .toBe(false);
  const target = () => `host=127.0.0.1 port=${world.server.port} dbname=${world.stage.database}`;

  test('idle transactions that fill the pool are the roots, under the names of their real clients', async () => {
    const actors = await stageSample('full-pool');
    const verdict = await seen();
    expect(shapes(verdict, actors)).toEqual([{ kind: 'blocked', roots: ['a', 'b'], blocked: clients(30) }]);
    const address = `127.0.0.1:${actors.a.client.connection.stream.localPort}`;
    expect(verdict.headline).toContain(`pid ${actors.a.pid} (billing at ${address})`);
    expect(verdict.headline).toContain('blocks 30 clients queued for pool');
    const { nodes } = JSON.parse(report(verdict, { format: 'json' }));
    expect(nodes.find(({ pid }) => pid === actors.a.pid).pooled.client).toBe(address);
    expect(nodes.filter(({ kind }) => kind === 'client')).toMatchObject(
      Array(30).fill({ application: 'checkout', wait: { kind: 'pool' } }),
    );
    const [remedy] = verdict.findings[0].remedies;
    expect(remedy).toMatchObject({
      actions: [{ kind: 'terminate', pid: actors.a.pid }],
      frees: 1,
      mayFree: 29,
    });
    expect(remedy.loses).toContain('the pooler disconnects its client');
    await apply(world.stage, remedy);
    await drains();
    await actors.b.run('commit');
  });

  test('clients that queue behind sessions that wait for a lock count for its holder, in a recording too', async () => {
    const actors = await stageSample('pool-behind-lock');
    const looks = await watch(world.stage.uris, async (monitor) => {
      await settledVerdict(monitor, { finding: 'blocked' });
      return monitor.looks;
    });
    const verdict = judgeLooks(looks);
    expect(shapes(verdict, actors)).toEqual([
      { kind: 'blocked', roots: ['a'], blocked: ['b', 'c', ...clients(10)] },
    ]);
    expect(verdict.headline).toContain('blocks 2 sessions on table public.t, and 10 clients queued');
    const recorded = readLooks(recordLooks(looks));
    expect(recorded.at(-1).instances[1]).toEqual(looks.at(-1).instances[1]);
    expect(judgeLooks(recorded).headline).toBe(verdict.headline);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    await succeed([actors.b, actors.c]);
    await drains();
  });

  test('in session mode an idle client is the root, and its remedy spares the next client', async () => {
    const pool = await open({ pgbouncer: { pool_mode: 'session', default_pool_size: 1 } });
    const a = await pool.session('report', []);
    const [first, second] = await pool.queue(2, 'checkout');
    const verdict = await seen();
    expect(shapes(verdict, { a })).toEqual([{ kind: 'blocked', roots: ['a'], blocked: clients(2) }]);
    await a.client.end();
    await succeed([first]);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    await first.run('select 1');
    await apply(world.stage, (await seen()).findings[0].remedies[0]);
    await succeed([second]);
  });

  test('in statement mode a cancel is enough, with Unix sockets on all sides', async () => {
    const { server, stage } = world;
    const pool = await open({
      databases: { '*': `host=${server.directory} port=${server.port}` },
      pgbouncer: { pool_mode: 'statement', default_pool_size: 1 },
    });
    const host = pool.pooler.directory;
    const a = (await pool.session('report', [], { host })).start('select pg_sleep(600)');
    await stage.untilWaiting('PgSleep');
    const queued = await pool.queue(3, 'checkout', { host });
    const admin = `host=${host} port=${pool.pooler.port} dbname=pgbouncer user=monitor password=${server.password}`;
    const verdict = await settled([stage.uri, admin], 'blocked');
    expect(shapes(verdict, { a })).toEqual([{ kind: 'blocked', roots: ['a'], blocked: clients(3) }]);
    const [{ roots, remedies }] = verdict.findings;
    expect([roots[0].pooled.pid, remedies[0].action.kind]).toEqual([process.pid, 'cancel']);
    await apply(stage, remedies[0]);
    await succeed(queued);
  });

  test.for([
    ['the database', 'max_db_connections', { pgbouncer: { max_db_connections: 1 } }, { user: 'monitor' }],
    ['all users', 'max_user_connections', { pgbouncer: { max_user_connections: 1 } }, { database: 'other' }],
    [
      'one user',
      'max_user_connections',
      { users: { postgres: 'max_user_connections=1' } },
      { database: 'other' },
    ],
  ])("under the limit of %s, the root is another pool's session", async ([, setting, settings, other]) => {
    await world.stage.admin.query(
      `drop role if exists monitor; create role monitor login password '${world.server.password}'`,
    );
    const pool = await open({ databases: { other: target() }, ...settings });
    // A pool's first client cannot even log in without a server connection.
    await (await pool.connect('first', other)).end();
    const a = await pool.session('billing', ['begin']);
    const queued = await pool.queue(2, 'checkout', other);
    const verdict = await seen();
    expect(shapes(verdict, { a })).toEqual([{ kind: 'blocked', roots: ['a'], blocked: clients(2) }]);
    expect(verdict.findings[0].remedies.at(-1).title).toContain(`Raise ${setting} above 1`);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    await succeed(queued);
  });

  // PgBouncer 1.23 to 1.25 shows the settings of `ann` for `postgres` too, who comes after her and has none.
  test.for([
    ['a larger size', { ann: 'pool_size=9' }, 2, 12300],
    ['a smaller size', { ann: 'pool_size=1' }, 2, 12300],
    ['a reserve', { ann: 'reserve_pool_size=5' }, 2, 12400],
    ['the same size', { ann: 'pool_size=3', postgres: 'pool_size=3' }, 3, 12300],
  ])("a full pool's sessions are the roots when the user before has %s", async ([, users, size, since]) => {
    const pool = await open(
      versionOfPgBouncer() >= since ? { users } : { pgbouncer: { default_pool_size: size } },
    );
    const holders = {};
    for (const name of ['a', 'b', 'c'].slice(0, size))
      holders[name] = await pool.session('billing', ['begin']);
    const queued = await pool.queue(2, 'checkout');
    const verdict = await seen();
    expect(shapes(verdict, holders)).toEqual([
      { kind: 'blocked', roots: Object.keys(holders), blocked: clients(2) },
    ]);
    expect(verdict.findings[0].remedies.at(-1).title).toContain(`Raise pool_size above ${size}`);
    await apply(world.stage, verdict.findings[0].remedies[0]);
    await succeed(queued);
  });

  test("a size that is another user's does not hide the database's limit", async () => {
    await world.stage.admin.query(
      `drop role if exists monitor; create role monitor login password '${world.server.password}'`,
    );
    const users = versionOfPgBouncer() >= 12300 ? { ann: 'pool_size=1' } : {};
    const pool = await open({ users, pgbouncer: { max_db_connections: 2 } });
    const a = await pool.session('billing', ['begin'], { user: 'monitor' });
    const b = await pool.session('billing', ['begin']);
    await pool.queue(2, 'checkout');
    const verdict = await seen();
    expect(shapes(verdict, { a, b })).toEqual([{ kind: 'blocked', roots: ['a', 'b'], blocked: clients(2) }]);
    expect(verdict.findings[0].remedies.at(-1).title).toContain('Raise max_db_connections above 2');
  });

  test('a paused database is the root, and its command resumes it', async () => {
    const pool = await open({ databases: { 'my-shop': target() } });
    await pool.session('first', [], { database: 'my-shop' });
    await pool.pooler.command('pause "my-shop"');
    const queued = await pool.queue(2, 'checkout', { database: 'my-shop' });
    const { headline, findings } = await seen();
    expect(headline).toMatch(/^Database my-shop of PgBouncer is paused and blocks 2 clients/);
    await pool.pooler.command(findings[0].remedies[0].commands[0].text);
    await succeed(queued);
  });

  test('a pause of all databases is the root, or is named as a cause where the console hides it', async () => {
    const pool = await open();
    await pool.session('first', []);
    await pool.pooler.command('pause');
    const queued = await pool.queue(1, 'checkout');
    const [{ roots, remedies }] = (await seen()).findings;
    expect(roots).toMatchObject([{ kind: 'unknown' }]);
    expect(remedies[0].commands[0]?.text ?? remedies[0].title).toContain('RESUME');
    await pool.pooler.command('RESUME;');
    await succeed(queued);
  });

  test('a pool that cannot reach its server is the root', async () => {
    const port = await freePort();
    const pool = await open({ databases: { gone: `host=127.0.0.1 port=${port}` } });
    pool.connect('checkout', { database: 'gone' }).catch(() => undefined);
    await pool.untilQueued(1);
    expect((await seen()).headline).toContain(
      `gets no new connection to 127.0.0.1:${port} and blocks 1 client`,
    );
  });

  test('the console alone names the clients that fill the pool, before and after a restart', async () => {
    const pool = await open({ pgbouncer: { default_pool_size: 1 } });
    await watch(pool.pooler.consoleUri, async (monitor) => {
      for (const application of ['before', 'after']) {
        await pool.session(application, ['begin']);
        await pool.queue(1, 'checkout');
        const [{ summary, remedies }] = (await settledVerdict(monitor, { finding: 'blocked' })).findings;
        expect(summary).toContain(`(${application})`);
        expect(remedies[0].title).toContain(`Add the server at 127.0.0.1:${world.server.port}`);
        await pool.pooler.shutDown();
        expect((await monitor.next()).status).toBe('no-connection');
        await pool.pooler.resume();
      }
    });
  });

  test('dblink through the pool that its callers fill is a deadlock, with SQL alone too', async () => {
    const actors = await stageSample('pool-deadlock');
    const looks = await watch(world.stage.uris, async (monitor) => {
      await settledVerdict(monitor, { finding: 'deadlock' });
      return monitor.looks;
    });
    for (const some of [looks, looks.map(withoutHost)])
      expect(shapes(judgeLooks(some), actors)).toEqual([
        { kind: 'deadlock', roots: ['a', 'b', ...clients(2)], blocked: [] },
      ]);
    // Before PostgreSQL 17, a backend in dblink acts on no signal.
    const { remedies } = judgeLooks(looks).findings[0];
    expect(remedies[0].title).toContain('Raise pool_size above 2');
    await pooler().command('set default_pool_size = 3');
    await drains();
  });

  test.for(['TCP', 'a Unix socket'])('postgres_fdw is followed through the pooler over %s', async (way) => {
    const { stage, server } = world;
    const { pooler } = await open();
    await createTable(stage);
    await stage.admin.query(`create extension postgres_fdw;
      create server far foreign data wrapper postgres_fdw options
        (host '${way === 'TCP' ? '127.0.0.1' : pooler.directory}', port '${pooler.port}', dbname '${stage.database}');
      create user mapping for postgres server far options (user 'postgres', password '${server.password}');
      create foreign table far (id int, v int) server far options (table_name 't')`);
    const a = (await stage.session('sync', 'begin', 'update t set v = 1 where id = 1')).start(
      'update far set v = 2 where id = 1',
    );
    await stage.untilWaiting('Lock');
    const verdict = await seen('deadlock');
    expect(shapes(verdict, { a })).toEqual([{ kind: 'deadlock', roots: ['a', 'far end'], blocked: [] }]);
    await apply(stage, verdict.findings[0].remedies[0]);
    expect(await a.outcome).toBeInstanceOf(Error);
  });

  test('a pool that turns over and does not drain is contended, and a larger pool drains it', async () => {
    await stageSample('busy-pool');
    const [finding, ...others] = (await seen('contended')).findings;
    expect(others).toEqual([]);
    expect(finding).toMatchObject({
      kind: 'contended',
      roots: [],
      queue: { object: `pool postgres@${world.stage.database}`, waiting: [{ application: 'checkout' }] },
    });
    expect(finding.queue.length).toBeGreaterThan(30);
    expect(finding.remedies.at(-1).title).toContain('Raise pool_size above 2');
    await pooler().command('set default_pool_size = 40');
    await drains();
  });

  test('doctor says that we go through a pool, and a full one is not called a frozen server', async () => {
    const pool = await open({ pgbouncer: { default_pool_size: 1 } });
    const [through, admin] = [pool.pooler.uri(world.stage.database), pool.pooler.consoleUri];
    expect((await waitgraph(['doctor', through])).stdout).toContain('own connection goes through a pooler');
    const { stdout } = await waitgraph(['doctor', world.stage.uri, admin]);
    expect(stdout).toMatch(/PgBouncer 1\.\d+.*\n {2}yes +pools/);
    expect(stdout).not.toMatch(/through a pooler|not known/);
    const a = await pool.session('billing', ['begin']);
    const { blindSpots, instances } = await snapshot([through, admin]);
    expect(instances.map(({ failure }) => failure)).toEqual(['unavailable', null]);
    expect(blindSpots).toMatchObject([
      {
        what: expect.stringContaining('queued in its pool'),
        fix: expect.stringContaining("the server's own port"),
      },
    ]);
    expect((await snapshot(world.stage.uri)).instances[0].backends).toContainEqual(
      expect.objectContaining({ pid: a.pid }),
    );
  });

  test('a login to PgBouncer is told from one to the server, even if its made-up pid could be real', async () => {
    const { pooler } = await open({});
    const seemsPooled = async (uri) => {
      const target = resolveTarget(uri);
      const { client, endpoint, announced } = await openConnection(
        target,
        target.endpoints[0],
        '',
        new AbortController().signal,
      );
      await client.end();
      noteLogin({ processID: 4321 }, endpoint, announced);
      return queuedInPooler(new TimeoutError('no answer'), endpoint) !== undefined;
    };
    expect(await seemsPooled(pooler.uri(world.stage.database))).toBe(true);
    expect(await seemsPooled(world.stage.uri)).toBe(false);
  });
});

describe('pools that cannot be seen', () => {
  test('five transactions that each want a second connection from a pool of five get a notice', async () => {
    const { server, stage } = world;
    const pool = new pg.Pool({
      connectionString: `${server.uri(stage.database)}&application_name=checkout`,
      max: 5,
    });
    const held = await Promise.all(Array.from({ length: 5 }, () => pool.connect()));
    for (const client of held.slice(1)) await client.query('begin');
    expect(await notices(stage.uri)).toEqual([]);
    await held[0].query('begin');
    held[0].once('error', () => held[0].release(true)).on('error', () => undefined);
    const seconds = held.map(() => pool.query('select 1'));
    const [notice] = await notices(stage.uri);
    expect(notice).toMatchObject({ kind: 'pool-exhausted', nodes: { length: 5 } });
    expect(notice.summary).toMatch(
      /^All 5 sessions of checkout at 127\.0\.0\.1 .* its pool may be exhausted/,
    );
    await stage.admin.query('select pg_terminate_backend($1)', [held[0].processID]);
    await Promise.all(seconds);
    for (const client of held.slice(1)) client.release();
    await pool.end();
  });

  test('a notice says when connection slots are nearly and then wholly taken, and by whom', async () => {
    const connect = async (count) => {
      while (count-- > 0) await world.stage.actor('leaky');
      return (await notices(world.stage.uri)).find(({ kind }) => kind === 'connection-slots')?.summary;
    };
    await world.stage.until(
      "select from pg_stat_activity where backend_type = 'client backend' having count(*) = 1",
    );
    expect(await connect(35)).toBeUndefined();
    expect(await connect(7)).toMatch(/^4[45] of the 47 .* leaky at 127\.0\.0\.1 has 42 \(42 idle\)/);
    expect(await connect(3)).toMatch(/^All 47 /);
  });
});
