import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { assess } from '../../../dist/collector/verdict/intervention.js';
import { Judge } from '../../../dist/collector/verdict/judge.js';
import { captureFile, judgeLooks, readCapture } from '../../../dist/samples/capture.js';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { confirmRows } from '../../../dist/tui/dashboard/components/confirm-dialog.js';
import { rowsAsText } from '../../../dist/tui/reports/text.js';
import { blocked, guarded } from '../../support/answers.js';
import { waitgraph } from '../../support/cli.js';
import {
  apply,
  extraStage,
  nodeOf,
  shapes,
  snapshot,
  usePostgres,
  watch,
  wentOn,
  withoutHost,
  withSqlAlone,
} from '../../support/servers.js';

const UPDATE = 'update t set v = v + 1 where id = 1';
const texts = ({ commands }) => commands.map(({ text }) => text);

describe('on a live server', () => {
  const world = usePostgres({ wal_level: 'logical', max_connections: 80 });
  const look = () => snapshot(world.stage.uri);
  const bothWays = async () => [await look(), await withSqlAlone(world.stage.uri)];
  const session = (...statements) => world.stage.session('app', ...statements);
  const waiter = async (sql, ...before) => (await session(...before)).block(sql);
  const tables = () => createTable(world.stage);
  const program = (name, ...args) => {
    const child = spawn(join(world.server.programs, name), args, { stdio: ['pipe', 'pipe', 'ignore'] });
    onTestFinished(() => void child.kill('SIGKILL'));
    return child;
  };
  /** Runs the remedy, and checks its promise. */
  const expectToFree = async (remedy, waiters, freed = waiters) => {
    expect(remedy.frees).toBe(freed.length);
    await apply(world.stage, remedy);
    expect(await wentOn(world.stage, waiters)).toEqual(freed);
  };

  describe('a statement that waits for several in turn has all as roots', () => {
    test('slot creation, behind writers in two databases', async () => {
      await tables();
      const elsewhere = await extraStage(world.server, 'elsewhere');
      const a = await session('begin', UPDATE);
      const b = await elsewhere.session('b', 'begin', 'create table u()');
      await session('begin', 'table t');
      const c = await waiter("select pg_create_logical_replication_slot('s', 'pgoutput', true)");
      const verdicts = await bothWays();
      for (const verdict of verdicts)
        expect(shapes(verdict, { a, b, c })).toEqual(blocked(['a', 'b'], ['c']));
      await expectToFree(verdicts[0].findings[0].remedies[0], [c]);
    });

    test.for([
      ['create index concurrently on t(v)', ['a', 'b', 'snapshot']],
      ['reindex table concurrently t', ['a', 'b', 'reader', 'snapshot']],
      ['drop index concurrently i', ['a', 'b', 'reader']],
    ])('%s', async ([sql, roots]) => {
      await tables();
      await world.stage.admin.query('create index i on t(v)');
      const actors = {
        a: await session('begin', UPDATE),
        b: await session('begin', 'insert into t values (0, 0)'),
        reader: await session('begin', 'select count(*) from t'),
        snapshot: await session('begin isolation level repeatable read', 'select 1'),
        bystander: await session('begin', 'select 1'),
        c: await waiter(sql),
      };
      const verdict = await look();
      expect(shapes(verdict, actors)).toEqual(blocked(roots, ['c']));
      await expectToFree(verdict.findings[0].remedies[0], [actors.c]);
    });

    test('an index build that waits for old snapshots spares newer ones', async () => {
      await tables();
      const snapshotHolder = () => session('begin isolation level repeatable read', 'select 1');
      const [a, b] = [await snapshotHolder(), await snapshotHolder()];
      const c = await waiter('create index concurrently on t(v)');
      await snapshotHolder();
      const verdict = await look();
      expect(shapes(verdict, { a, b, c })).toEqual(blocked(['a', 'b'], ['c']));
      await apply(world.stage, verdict.findings[0].remedies[0]);
      expect(await c.outcome).toBeNull();
    });

    const shareRow = async () => {
      await tables();
      const locker = (id) => session('begin', `select from t where id = ${id} for key share`);
      return {
        a: await locker(1),
        b: await locker(1),
        bystander: await locker(2),
        c: await waiter('delete from t where id = 1'),
      };
    };

    test('a delete of a row that several have locked', async () => {
      const actors = await shareRow();
      const verdict = await look();
      expect(shapes(verdict, actors)).toEqual(blocked(['a', 'b'], ['c']));
      expect(verdict.findings[0].hints.join()).not.toContain('More may follow');
      await expectToFree(verdict.findings[0].remedies[0], [actors.c]);
    });

    test('a role that may not read the row says that more may follow, and promises nothing', async () => {
      const actors = await shareRow();
      await world.stage.admin.query(
        `create role watcher login password '${world.server.password}' in role pg_monitor`,
      );
      const verdict = await snapshot(world.stage.uri.replace('postgres:', 'watcher:'));
      expect(shapes(verdict, actors)).toEqual(blocked(['a'], ['c']));
      expect(verdict.findings[0].hints[0]).toMatch(new RegExp(`^More may follow: .*pid ${actors.b.pid}`));
      expect(verdict.findings[0].remedies).toMatchObject([{ frees: 0, mayFree: 1 }]);
    });
  });

  test('with one client on both sides, the waiter between is cancelled before the holder is ended', async () => {
    await tables();
    const a = await session('select pg_advisory_lock(7)');
    const b = program('psql', world.stage.uri, '-c', 'select pg_advisory_lock(7)');
    await world.stage.untilWaiting('advisory');
    const c = await waiter('create index concurrently on t(v)');
    const verdicts = await bothWays();
    const between = verdicts[0].nodes.find(({ backend }) => backend?.application === 'psql').backend;
    for (const { findings } of verdicts)
      expect(findings[0].remedies.map(texts)).toEqual([
        [guarded('cancel', between)],
        [guarded('terminate', a)],
      ]);
    const exit = once(b, 'exit');
    await expectToFree(verdicts[0].findings[0].remedies[0], [c]);
    expect(await exit).toEqual([1, null]);
  });

  test('when only maintenance waits behind running work, the first remedy is to wait', async () => {
    await tables();
    const a = (await session()).start(`${UPDATE} and pg_sleep(60) is not null`);
    await world.stage.untilWaiting('PgSleep');
    await waiter('create index concurrently on t(v)');
    expect((await look()).findings[0].remedies[0]).toMatchObject({
      title: expect.stringMatching(`^Wait for pid ${a.pid}`),
      commands: [],
    });
    await waiter('alter table t add column note text');
    expect((await look()).findings[0].remedies[0].commands).toHaveLength(1);
  });

  test('an anti-wraparound vacuum is said not to yield, and to come back', async () => {
    await world.stage.admin.query(`
      create table old with (autovacuum_freeze_max_age = 100000, autovacuum_enabled = off, autovacuum_vacuum_cost_delay = 100,
        autovacuum_vacuum_cost_limit = 1) as select generate_series(1, 200000)`);
    await world.stage.admin.query(
      "do 'begin for i in 1..100100 loop perform txid_current(); commit; end loop; end'",
    );
    await world.stage.configure('autovacuum_naptime', '1s');
    await world.stage.configure('autovacuum', 'on');
    await world.stage.until(
      "select from pg_stat_activity where query like 'autovacuum:%old (to prevent wraparound)'",
    );
    const b = await waiter('alter table old add column note text');
    const [finding] = (await look()).findings;
    expect(finding).toMatchObject({
      roots: [{ backend: { type: 'autovacuum worker' } }],
      engineResponse: expect.stringMatching(/will not yield.*comes back/),
    });
    await expectToFree(finding.remedies[0], [b]);
    world.stage.onClose(() => world.stage.admin.query('drop table old'));
  });

  describe('clients', () => {
    test('one that sends nothing in mid-statement is stuck, aged from then, with SQL alone too', async () => {
      const a = await session();
      const { connection } = a.client;
      connection.removeAllListeners('parseComplete').removeAllListeners('bindComplete');
      connection.parse({ text: 'select 1' });
      connection.bind({});
      connection.flush();
      await sleep(1500);
      for (const verdict of await bothWays()) {
        expect(shapes(verdict, { a })).toEqual(blocked(['client'], ['a']));
        expect(verdict.findings[0].lastedMillis).toBeGreaterThan(1500);
        expect(verdict.findings[0].summary).toMatch(
          new RegExp(`^pid ${a.pid} waits for its client to send more`),
        );
      }
      const ended = once(connection, 'end');
      await expectToFree((await look()).findings[0].remedies[0], []);
      await ended;
    });

    const expectNoFinding = () =>
      watch(world.stage.uri, async (monitor) => {
        const remote = new Judge();
        for (let looks = 0; looks < 8; looks++, await sleep(500)) {
          const { findings, nodes } = await monitor.next();
          expect(
            nodes.some(({ backend }) => /^copy/i.test(backend?.query) && backend.state === 'active'),
          ).toBe(true);
          expect([findings, remote.next(withoutHost(monitor.looks.at(-1))).findings]).toEqual([[], []]);
        }
      });

    test.for([
      ['1 MB/s', 1e6, 'TCP'],
      ['100 kB/s', 1e5, 'TCP'],
      ['1 MB/s', 1e6, 'a Unix socket'],
    ])('a pg_dump that is read at %s (%i) over %s is no finding', async ([, bytesPerSecond, over]) => {
      await world.stage.admin.query(
        "create table big as select repeat('x', 999) from generate_series(1, 40000)",
      );
      const { uri } = world.stage;
      const dump = program(
        'pg_dump',
        over === 'TCP' ? uri : `${uri.replace('127.0.0.1', '')}&host=${world.server.directory}`,
      );
      dump.stdout.on('data', ({ length }) => {
        dump.stdout.pause();
        setTimeout(() => dump.stdout.resume(), (length / bytesPerSecond) * 1000);
      });
      await world.stage.untilWaiting('ClientWrite');
      await expectNoFinding();
    });

    test('a COPY whose rows trickle in is no finding', async () => {
      await world.stage.admin.query('create table incoming(line text)');
      const { connection } = (await session()).client;
      connection.removeAllListeners('copyInResponse').query('copy incoming from stdin');
      const timer = setInterval(() => connection.sendCopyFromChunk(Buffer.from('row\n')), 100);
      onTestFinished(() => clearInterval(timer));
      await sleep(100);
      await expectNoFinding();
    });
  });

  test('in queues that move, a session that waits for a lock is never a root', async () => {
    await tables();
    let running = true;
    const load = Array.from({ length: 40 }, async (_, client) => {
      const actor = await session();
      for (let turn = client; running; turn += 7) {
        const first = 1 + (turn % 5);
        await actor.run('begin');
        for (const id of [first, first + 1 + ((turn >> 1) % (6 - first))])
          await actor
            .run(`update t set v = v + 1 where id = ${id}`)
            .then(() => running && sleep((turn * 37) % 150));
        await actor.run('commit');
      }
    });
    let crowded = 0;
    await watch(world.stage.uri, async (monitor) => {
      for (let looks = 0; looks < 100; looks++, await sleep(50)) {
        const { findings, waiting } = await monitor.next();
        const roots = findings.flatMap(({ roots }) => roots);
        expect(
          roots.filter(({ backend }) => backend?.waitEvent?.type === 'Lock').map(({ label }) => label),
        ).toEqual([]);
        if (waiting > 20) crowded++;
      }
    }).finally(() => (running = false));
    await Promise.all(load);
    expect(crowded).toBeGreaterThan(50);
  });

  describe('a printed command', () => {
    const remedies = async () => (await look()).findings[0].remedies;
    const isAlive = async (actor) => (await sleep(50), (await actor.start('select 1').outcome) === null);

    test.for([
      ['a row', ['begin', UPDATE], UPDATE, ['commit', 'begin', 'update t set v = 1 where id = 2']],
      ['a table', ['begin', 'lock t'], 'table t', ['commit', 'begin', 'table t']],
      ['a table under a savepoint', ['begin', 'savepoint s', 'lock t'], 'table t', ['rollback to s']],
      [
        'an advisory lock',
        ['select pg_advisory_lock(-5)'],
        'select pg_advisory_xact_lock(-5)',
        ['select pg_advisory_unlock(-5)', 'select pg_advisory_lock(6)'],
      ],
    ])('does nothing once the holder of %s has moved on', async ([, hold, want, moveOn]) => {
      await tables();
      const a = await session(...hold);
      const b = await waiter(want);
      const [remedy] = await remedies();
      await a.run(...moveOn);
      await b.outcome;
      await apply(world.stage, remedy);
      expect(await isAlive(a)).toBe(true);
    });

    test.for([
      ['a row', ['begin', UPDATE], UPDATE, ['select 1', 'savepoint s', 'select 2']],
      [
        'an advisory lock',
        ['begin', 'select pg_advisory_lock(1, -2)'],
        'select pg_advisory_xact_lock(1, -2)',
        ['commit', 'begin', 'select 1'],
      ],
    ])(
      'ends the holder of %s whatever it ran meanwhile, in any time zone and date style',
      async ([, hold, want, meanwhile]) => {
        await tables();
        const a = await session(...hold);
        const b = await waiter(want);
        const [remedy] = await remedies();
        await a.run(...meanwhile);
        await world.stage.admin.query("set timezone = 'Asia/Kathmandu'; set datestyle = 'German, DMY'");
        await expectToFree(remedy, [b]);
      },
    );

    test('cancels a migration that is back in the queue, and nothing else that its session runs', async () => {
      await tables();
      await session('begin', 'table t');
      const b = await waiter('alter table t add column note text');
      await waiter('table t');
      const [remedy] = await remedies();
      await apply(world.stage, remedy);
      await b.outcome;
      b.start('select pg_sleep(0.3)');
      await world.stage.untilWaiting('PgSleep');
      await apply(world.stage, remedy);
      expect(await b.outcome).toBeNull();
      await b.block('alter table t add column note text');
      await expectToFree(remedy, [await waiter('table t')]);
    });

    test("leaves a deadlock's victim alone once the deadlock has ended", async () => {
      await tables();
      const begin = ["set deadlock_timeout = '1d'", 'begin'];
      const [a, b] = [
        await session(...begin, UPDATE),
        await session(...begin, 'update t set v = 1 where id = 2'),
      ];
      await a.block('update t set v = 1 where id = 2');
      await b.block(`with u as (${UPDATE} returning 1) select pg_sleep(0.3) from u`);
      const [remedy] = await remedies();
      expect(texts(remedy)).toEqual([guarded('cancel', b)]);
      await world.stage.admin.query(`select pg_cancel_backend(${a.pid})`);
      await world.stage.untilWaiting('PgSleep');
      await apply(world.stage, remedy);
      expect(await b.outcome).toBeNull();
    });

    test('ends many holders in one statement, and spares the one that has moved on', async () => {
      await tables();
      const holders = await Promise.all(Array.from({ length: 5 }, () => session('begin', 'table t')));
      const b = await waiter('alter table t add column note text');
      const [remedy] = await remedies();
      await holders[0].run('commit', 'begin');
      await expectToFree(remedy, [b]);
      expect(await isAlive(holders[0])).toBe(true);
    });

    test('is guarded for a role that sees no times, and says when it takes a superuser', async () => {
      await tables();
      await world.stage.admin.query(`create role plain login password '${world.server.password}'`);
      const a = await session('begin', UPDATE);
      const b = await waiter(UPDATE);
      const [remedy] = (await snapshot(world.stage.uri.replace('postgres:', 'plain:'))).findings[0].remedies;
      expect(remedy.commands).toMatchObject([{ text: guarded('terminate', a), superuser: true }]);
      await apply(world.stage, remedy);
      expect(await b.outcome).toBeNull();
    });
  });

  test('a waiter inside a transaction block keeps the row, so those behind it are not promised', async () => {
    await tables();
    const a = await session('begin', UPDATE);
    const [b, c] = [await waiter(UPDATE, 'begin'), await waiter(UPDATE)];
    const verdict = await look();
    expect(nodeOf(verdict, a).wait).toBeNull();
    expect(verdict.findings[0].remedies[0].mayFree).toBe(1);
    await expectToFree(verdict.findings[0].remedies[0], [b, c], [b]);
  });
});

test("a healthy query that is twice seen in a vendor's own wait event is no finding", () => {
  const looks = readCapture('idle-transaction').map(withoutHost);
  for (const { instances } of looks) {
    const backend = instances[0].backends.find(({ application }) => application === 'report');
    Object.assign(backend, { state: 'active', waitEvent: { type: 'Extension', name: 'Neon/PS_ReadIO' } });
  }
  expect(judgeLooks(looks, 0).findings).toEqual([]);
});

test.for(['text', 'json', 'html'])('a report of the past has no command, as %s', async (format) => {
  const { stdout } = await waitgraph(['snapshot', '--from', captureFile('lock-queue'), '--format', format]);
  expect(stdout).toMatch(/Cancel pid \d+/);
  expect(stdout).not.toMatch(/pg_(cancel|terminate)_backend/);
});

test('the confirmation knows that a Greenplum INSERT has written', () => {
  const verdict = judgeLooks(readCapture('cross-segment'));
  const { findings, nodes } = verdict;
  const sessions = nodes.filter(({ backend, owner }) => !owner && /^insert/.test(backend?.query));
  expect(sessions).toHaveLength(2);
  for (const target of sessions)
    expect(rowsAsText(confirmRows(assess(verdict, target, 'cancel')))).toContain('with any changes in it');
  expect(findings[0].remedies[0].loses).toContain('with any changes in it');
});
