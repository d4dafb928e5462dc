import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { PooledStage } from '../../dist/samples/pools.js';
import { findPgBouncer } from '../../dist/samples/scratch-pgbouncer.js';
import { guardOn, loseHost, walStaller } from '../support/guard.js';
import { skipUnless, snapshot, useFreezer, usePostgres, watch } from '../support/servers.js';

const world = usePostgres({ deadlock_timeout: '1d', fsync: 'on', max_standby_streaming_delay: -1 });
const freeze = useFreezer();
const END_MIGRATE = { action: 'terminate', application: 'migrate', for: '0s' };
const withGuard = (servers, rules, work) => watch(servers, (monitor) => work(guardOn(monitor, rules)));
const withSqlGuard = (servers, rules, work) =>
  watch(servers, (monitor) => work(guardOn(loseHost(monitor), rules)));
const doesNothing = async ({ look }) => expect(await look(5)).toEqual([]);
const createTable = ({ admin }) => admin.query('create table t as select 1 id, 0 v');
const blockReader = async (stage) => (await stage.actor('web')).block('select from t');

describe('through a pool of one', () => {
  skipUnless(findPgBouncer(), 'PgBouncer is not installed');
  async function openPool(settings) {
    await createTable(world.stage);
    return PooledStage.open(world.stage, { pgbouncer: { default_pool_size: 1, ...settings } });
  }
  const visit = async (pool, name, ...statements) => (await pool.session(name, statements)).client.end();
  /** Newer PgBouncers clear the name for a client with none, but still keep it for one that differs only in case. */
  async function leaveName(pool) {
    for (const name of [undefined, 'MIGRATE']) {
      await visit(pool, 'migrate');
      const other = await pool.session(name, ['begin', 'lock t']);
      if ((await other.client.query('show application_name')).rows[0].application_name === 'migrate') {
        await blockReader(world.stage);
        return other;
      }
      await other.run('commit');
    }
    throw new Error('the pooler left no name behind');
  }

  test('a name that is left over matches nothing, where the console is named', async () => {
    const other = await leaveName(await openPool());
    await withSqlGuard(world.stage.uris, [END_MIGRATE], doesNothing);
    expect((await snapshot(world.stage.uris)).headline).not.toContain('migrate');
    await other.run('commit');
  });

  test('nor where the pooler is the other end of the socket', async () => {
    await leaveName(await openPool());
    await withGuard(world.stage.uri, [END_MIGRATE], async (guard) => {
      await doesNothing(guard);
      expect(guard.warnings).toEqual([expect.stringMatching(/pooled connection, so its name may be/)]);
    });
  });

  test('nor where that is so for a client that runs one statement after another', async () => {
    const other = await leaveName(await openPool());
    await withGuard(world.stage.uri, [END_MIGRATE], async ({ look }) =>
      expect(await look(5, (verdict) => other.run('select 1').then(() => verdict))).toEqual([]),
    );
  });

  test("nor where waitgraph's own connection goes through that pooler", async () => {
    const pool = await openPool();
    await leaveName(pool);
    await withSqlGuard(pool.pooler.uri('postgres'), [END_MIGRATE], async (guard) => {
      await doesNothing(guard);
      expect(guard.warnings).toEqual([expect.stringContaining('pooled connection')]);
    });
  });

  test('nor where the backend was seen under two names', async () => {
    const pool = await openPool();
    await visit(pool, 'web');
    await withSqlGuard(world.stage.uri, [END_MIGRATE], async (guard) => {
      await guard.look(1);
      await leaveName(pool);
      await doesNothing(guard);
    });
  });

  test('nor where the console is named and turns us away', async () => {
    const pool = await openPool();
    await leaveName(pool);
    const refusing = Object.assign(new URL(pool.pooler.consoleUri), { password: 'wrong' }).href;
    await withSqlGuard([world.stage.uri, refusing], [END_MIGRATE], doesNothing);
  });

  test('nor does a name that the pooler takes for the same, in another case', async () => {
    const pool = await openPool();
    await visit(pool, 'migrate');
    await pool.session('Migrate', ['begin', 'lock t']);
    await blockReader(world.stage);
    await withSqlGuard(world.stage.uris, [END_MIGRATE], doesNothing);
  });

  test.each([
    ['its own name', END_MIGRATE, () => world.stage.uris],
    [
      'its role, with no console',
      { action: 'terminate', user: 'postgres', for: '0s' },
      () => world.stage.uri,
    ],
  ])('a client is ended by %s', async (_, rule, servers) => {
    const pool = await openPool();
    await visit(pool, 'web');
    const { pid } = await pool.session('migrate', ['begin', 'lock t']);
    const reader = await blockReader(world.stage);
    await withGuard(servers(), [rule], async ({ look }) => expect(await look(3)).toEqual([['done', pid]]));
    expect(await reader.outcome).toBe(null);
  });

  test.each([
    ['has left', (pool) => visit(pool, 'job')],
    ['is in a transaction', (pool) => pool.session('job', ['begin'])],
    ['runs a statement', async (pool) => (await pool.session('job', [])).start('select pg_sleep(60)')],
  ])(
    "another client's advisory lock is not taken away by a rule for one that %s",
    async (_, useConnection) => {
      const pool = await openPool();
      await pool.session('billing', ['select pg_advisory_lock(1)']);
      await useConnection(pool);
      await (await world.stage.actor('web')).block('select pg_advisory_lock(1)');
      const rules = ['cancel', 'terminate'].flatMap((action) => [
        { action, application: 'job', for: '0s' },
        { action, user: '*', for: '0s' },
      ]);
      await withGuard(world.stage.uris, rules, doesNothing);
      await world.stage.admin.query(
        "select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'job'",
      );
    },
  );

  test('a migration with an advisory lock that nobody wants is cancelled, but not terminated', async () => {
    const pool = await openPool();
    await world.stage.session('report', 'begin', 'select from t');
    const migration = await pool.session('migrate', ['select pg_advisory_lock(1)', 'begin']);
    await migration.block('lock t');
    await blockReader(world.stage);
    await withGuard(world.stage.uris, [END_MIGRATE, { ...END_MIGRATE, action: 'cancel' }], ({ look }) =>
      look(3),
    );
    expect(await migration.outcome).toMatchObject({ code: '57014' });
  });

  test('in session mode, an advisory lock is its own client’s', async () => {
    const pool = await openPool({ pool_mode: 'session' });
    const { pid } = await pool.session('migrate', ['select pg_advisory_lock(1)']);
    await (await world.stage.actor('web')).block('select pg_advisory_lock(1)');
    await withGuard(world.stage.uris, [END_MIGRATE], async ({ look }) =>
      expect(await look(3)).toEqual([['done', pid]]),
    );
  });
});

describe('a commit', () => {
  const RULES = ['cancel', 'terminate'].map((action) => ({ action, application: 'writer', for: '0s' }));
  const UPDATE = 'update t set v = v + 1';

  async function stageWriter(before) {
    const { stage } = world;
    await createTable(stage);
    await stage.admin.query('set synchronous_commit = local');
    const stall = await walStaller(stage, freeze);
    const writer = await stage.session('writer', ...before);
    await stage.configure('synchronous_standby_names', 'absent');
    const untilWriter = (event) =>
      stage.until(`select from pg_stat_activity where pid = ${writer.pid} and wait_event = '${event}'`);
    const blockRow = async () => (await stage.session('web', 'begin')).block(UPDATE);
    return { stall, writer, untilWriter, blockRow };
  }

  test.each([
    ['COMMIT', ['begin', UPDATE], 'commit'],
    ['END after a comment', ['begin', UPDATE], '/* app */ -- x\n END'],
    ['PREPARE TRANSACTION', ['begin', UPDATE], "prepare transaction 'p'"],
    ['a statement outside a block', [], UPDATE],
    ['several statements at once', [], `begin; ${UPDATE}; commit; select 1`],
    ['a procedure', [], `do $$ begin ${UPDATE}; commit; perform 1; end $$`],
  ])(
    'by %s that waits to write WAL is not signalled, and goes on to wait for the standby',
    async (_, before, sql) => {
      const { stall, writer, untilWriter, blockRow } = await stageWriter(before);
      const endStall = await stall();
      writer.start(sql);
      await untilWriter('WALWrite');
      await blockRow();
      await withSqlGuard(world.stage.uri, RULES, async (guard) => {
        await doesNothing(guard);
        expect(guard.warnings).toContainEqual(expect.stringContaining('it may be committing'));
      });
      await endStall();
      await untilWriter('SyncRep');
    },
  );

  test('that reaches its WAL write after the look is missed', async () => {
    const { stall, writer, untilWriter, blockRow } = await stageWriter([]);
    const gate = await world.stage.session('gate', 'select pg_advisory_lock(1)');
    await writer.block(`${UPDATE} returning pg_advisory_xact_lock(1)`);
    await blockRow();
    await withGuard(world.stage.uri, RULES, async ({ look }) => {
      await look(1);
      const endStall = await stall();
      const commit = async (verdict) => {
        await gate.run('select pg_advisory_unlock(1)');
        await untilWriter('WALWrite');
        return verdict;
      };
      expect(await look(1, commit)).toEqual([['missed', writer.pid]]);
      await endStall();
    });
    await untilWriter('SyncRep');
  });

  test('that waits for a lock in a deferred trigger is not signalled', async () => {
    const { stage } = world;
    await createTable(stage);
    await stage.admin.query('create table u (id int unique deferrable initially deferred)');
    await stage.session('first', 'begin', 'insert into u values (1)');
    await (await stage.session('writer', 'begin', 'lock t', 'insert into u values (1)')).block('commit');
    await blockReader(stage);
    await withGuard(stage.uri, RULES, doesNothing);
  });

  test('on a foreign server keeps its caller from being signalled', async () => {
    const { stage } = world;
    const far = await stage.otherServer('primary');
    await Promise.all([stage, far].map(createTable));
    await stage.admin.query(`create extension postgres_fdw;
      create server far foreign data wrapper postgres_fdw options (port '${far.server.port}', dbname '${far.database}');
      create user mapping for public server far options (password '${far.server.password}');
      create foreign table f (id int, v int) server far options (table_name 't')`);
    await far.admin.query('set synchronous_commit = local');
    await far.configure('synchronous_standby_names', 'absent');
    (await stage.actor('writer')).start(`with near as (${UPDATE}) update f set v = 1`);
    await far.untilWaiting('SyncRep');
    await (await stage.actor('web')).block(UPDATE);
    await withGuard(stage.uri, RULES, doesNothing);
    await withGuard(stage.uris, RULES, doesNothing);
  });

  test('is not what a busy writer is taken for', async () => {
    const { stage } = world;
    await createTable(stage);
    const writer = (await stage.actor('writer')).start(`do $$ begin ${UPDATE}; loop end loop; end $$`);
    await stage.until(`select from pg_stat_activity where pid = ${writer.pid} and backend_xid is not null`);
    await (await stage.actor('web')).block(UPDATE);
    await withGuard(stage.uri, RULES, ({ look }) =>
      expect.poll(() => look(1)).toEqual([['done', writer.pid]]),
    );
  });
});

test('the same work gets one signal a minute, though its waiters come and go', async () => {
  const { stage } = world;
  await createTable(stage);
  const holder = await stage.session('migrate', 'begin', 'lock t');
  holder.start(`do $$ begin loop
    begin perform pg_sleep(60); exception when query_canceled then null; end;
  end loop; end $$`);
  const reader = await stage.actor('web');
  await withGuard(stage.uri, [{ ...END_MIGRATE, action: 'cancel' }], async ({ look }) => {
    await reader.block('select from t');
    await look(3);
    await stage.admin.query(`select pg_cancel_backend(${reader.pid})`);
    await reader.outcome;
    await look(3);
    await reader.block('select from t');
    expect(await look(3)).toEqual([['done', holder.pid]]);
  });
});

test('a state must have lasted as long as the waits', async () => {
  const { stage } = world;
  await createTable(stage);
  const batch = await stage.session('migrate', 'begin', 'lock t');
  await blockReader(stage);
  await withGuard(
    stage.uri,
    [{ ...END_MIGRATE, state: 'idle in transaction', for: '1s' }],
    async ({ look }) => {
      // Each look finds it idle, and so would the signal.
      for (const until = Date.now() + 2000; Date.now() < until; await sleep(50)) {
        await batch.run('select 1');
        expect(await look(1)).toEqual([]);
      }
      const since = Date.now();
      await batch.run('select 1');
      await expect.poll(() => look(1)).toEqual([['done', batch.pid]]);
      expect(Date.now() - since).toBeGreaterThanOrEqual(1000);
    },
  );
});

test.each([
  ['it has run another statement', ({ holder }) => holder.run('select 1')],
  [
    'its waiter has given up',
    ({ reader }) =>
      world.stage.admin.query(`select pg_cancel_backend(${reader.pid})`).then(() => reader.outcome),
  ],
])('a session is missed if %s since the look', async (_, change) => {
  const { stage } = world;
  await createTable(stage);
  const holder = await stage.session('migrate', 'begin', 'lock t');
  const reader = await blockReader(stage);
  await withGuard(stage.uri, [{ ...END_MIGRATE, state: 'idle*' }], async ({ look }) => {
    await look(1);
    const outcomes = await look(1, (verdict) => change({ holder, reader }).then(() => verdict));
    expect(outcomes).toEqual([['missed', holder.pid]]);
  });
});

test("a standby's startup process is no session, but the clients behind it are", async () => {
  const { stage } = world;
  await createTable(stage);
  const standby = await stage.otherServer('standby');
  const report = await standby.session('migrate', 'begin', 'select from t');
  await stage.admin.query('alter table t add column memo text');
  await standby.until('select from pg_locks where not granted');
  await withGuard(standby.uri, [END_MIGRATE], async (guard) => {
    await doesNothing(guard);
    await blockReader(standby);
    await expect.poll(() => guard.look(1)).toEqual([['done', report.pid]]);
    expect(guard.acts[0].reason).toMatch(/^1 session had/);
    expect(guard.acts[0].incident.finding.summary).toMatch(/blocks 1 session and startup \d+ on/);
  });
});
