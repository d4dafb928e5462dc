import { describe, expect, test } from 'vitest';
import { mayHaveWritten } from '../../../dist/collector/engines/locks.js';
import { parseLook } from '../../../dist/agent/observation/schema.js';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { holdMany, roomFor } from '../../support/many-locks.js';
import { screen } from '../../support/screen.js';
import { apply, extraStage, nodeOf, shapes, snapshot, usePostgres, watch } from '../../support/servers.js';
import { throughLink } from '../../support/shaped-link.js';

const world = usePostgres({ ...roomFor(60_000), track_activity_query_size: '1MB' });
const MANY = 40_000;
const summaryOf = ({ instances }) => instances[0].lockSummary;
const blocked = (root, waiter) => [{ kind: 'blocked', roots: [root], blocked: [waiter] }];

async function stageHang(stage) {
  await stage.admin.query('create table t()');
  const a = await stage.session('a', 'begin', 'lock t');
  return { a, b: await (await stage.actor('b')).block('table t') };
}

/** Has new waits explained until one is not, and returns that wait's verdict. */
async function untilUnread(monitor, play) {
  for (;;) {
    const undo = await play();
    await monitor.next();
    await monitor.next();
    const verdict = await monitor.next();
    if (verdict.instances[0].locks.every(({ granted }) => granted)) return verdict;
    await undo();
  }
}

describe('a large lock table', () => {
  test('is summarised, and read once for a snapshot that names the root and its table', async () => {
    const actors = await stageHang(world.stage);
    const bulk = await holdMany(world.stage, MANY);
    const [verdict, looks] = await watch(world.stage.uri, async (one) => [await one.snapshot(), one.looks]);
    expect(shapes(verdict, actors)).toEqual(blocked('a', 'b'));
    expect(verdict.headline).toContain('table public.t');
    expect(verdict.instances[0].locks.length).toBeLessThan(20);
    expect(summaryOf(looks[0]).readAt).toBe(summaryOf(looks[1]).readAt);
    expect(parseLook(JSON.parse(JSON.stringify(looks[1])))).toEqual(looks[1]);
    expect(verdict.blindSpots.map(({ what }) => what).join()).toContain(
      `pid ${bulk.pid} holds 40,000 advisory locks`,
    );
    const shown = screen(verdict, { view: 'Locks', columns: 120 }).join('\n');
    expect(shown).toMatch(/This is a summary from \S+ ago/);
    expect(shown).toContain('40,000 advisory locks');
  });

  test.for(['1234', '-5', '-7, -8'])(
    "names the one wanted lock, %s, among its holder's many",
    async (key) => {
      const a = await (await holdMany(world.stage, MANY)).run(`select pg_advisory_lock(${key})`);
      const b = await (await world.stage.actor('b')).block(`select pg_advisory_lock(${key})`);
      const verdict = await snapshot(world.stage.uri);
      expect(shapes(verdict, { a, b })).toEqual(blocked('a', 'b'));
      expect(nodeOf(verdict, b).wait.what).toMatch(new RegExp(`advisory lock \\(?${key}`));
      await apply(world.stage, verdict.findings[0].remedies[0]);
      expect(await b.outcome).toBeNull();
    },
  );

  test('keeps what is known of a transaction with thousands of tables', async () => {
    const { stage } = world;
    const forEach = (sql) =>
      `do $$ begin for i in 1..3500 loop execute format('${sql}', i); end loop; end $$`;
    await stage.admin.query(forEach('create view v%s as select'));
    await holdMany(stage, MANY);
    const a = await stage.session('a', 'begin', forEach('lock v%s in row exclusive mode'));
    const idle = await withMonitor([stage.uri], { stuckAfter: 1 }, (monitor) => monitor.snapshot());
    expect(idle.headline).toContain('holds 3,500 relation locks');
    expect(mayHaveWritten(nodeOf(idle, a))).toBe(true);
    const b = await (await stage.actor('b')).block('drop view v77');
    const verdict = await snapshot(stage.uri);
    expect(shapes(verdict, { a, b })).toEqual(blocked('a', 'b'));
    expect(verdict.headline).toContain('view public.v77');
  });

  test('is not read while nobody waits, and is read for a wait that lasts', async () => {
    await holdMany(world.stage, MANY);
    await watch(world.stage.uri, async (monitor) => {
      const [first, quiet] = [await monitor.next(), await monitor.next()];
      expect([quiet.status, summaryOf(quiet).readAt]).toEqual(['ok', summaryOf(first).readAt]);
      const actors = await stageHang(world.stage);
      expect((await monitor.next()).status).not.toBe('ok');
      expect(shapes(await monitor.next(), actors)).toEqual(blocked('a', 'b'));
      const verdict = await monitor.next();
      expect(verdict.headline).toContain('table public.t');
      expect(verdict.blindSpots.filter(({ minor }) => !minor)).toEqual([]);
    });
  });

  test('never has a holder accused that has let go since the last read', async () => {
    const { stage } = world;
    await stage.admin.query('create table t()');
    await holdMany(stage, MANY);
    const a = await stage.session('a', 'begin', 'table t');
    const c = await stage.session('c', 'begin', 'savepoint s', 'table t');
    const b = await (await stage.actor('b')).block('drop table t');
    await watch(stage.uri, async (monitor) => {
      await monitor.next();
      expect(shapes(await monitor.next(), { a, b, c })[0].roots).toEqual(['a', 'c']);
      await c.run('rollback to s');
      expect(shapes(await monitor.next(), { a, b, c })).toEqual(blocked('a', 'b'));
      await a.run('commit');
      await b.outcome;
      expect((await monitor.next()).findings).toEqual([]);
    });
  });

  test('when its reads are used up, has the root named by the server, and a cycle left unconfirmed', async () => {
    const { stage } = world;
    await holdMany(stage, MANY);
    const [a, b] = await Promise.all(
      ['a', 'b'].map((name) => stage.session(name, "set deadlock_timeout = '1d'")),
    );
    await watch(stage.uri, async (monitor) => {
      await monitor.next();
      const verdict = await untilUnread(monitor, async () => {
        await a.run('begin', 'select pg_advisory_xact_lock(1)');
        await (
          await b.run('begin', 'select pg_advisory_xact_lock(2)')
        ).block('select pg_advisory_xact_lock(1)');
        return () =>
          a
            .run('commit')
            .then(() => b.outcome)
            .then(() => b.run('commit'));
      });
      expect(shapes(verdict, { a, b })).toEqual(blocked('a', 'b'));
      expect(verdict.blindSpots.find(({ minor }) => !minor).what).toContain(
        `pid ${b.pid} cannot be confirmed`,
      );
      await a.block('select pg_advisory_xact_lock(2)');
      for (let look = 0; look < 3; look++) {
        const { status, instances } = await monitor.next();
        const isRead = instances[0].locks.filter(({ granted }) => !granted).length === 2;
        expect(isRead ? ['unsure', 'deadlock'] : ['unsure']).toContain(status);
      }
    });
  });

  test('still shows a locked catalog, whose queue is not joined', async () => {
    const other = await extraStage(world.server, 'closed');
    await holdMany(world.stage, MANY);
    await stageHang(other);
    const c = await other.session('c', 'begin', 'lock pg_class');
    const verdict = await watch(world.stage.uri, (monitor) => monitor.next()).finally(() =>
      c.run('rollback'),
    );
    expect(verdict.blindSpots.map(({ what }) => what).join()).toContain('a catalog is locked');
  });

  test('is read whole again once it is small', async () => {
    const bulk = await holdMany(world.stage, MANY);
    await watch(world.stage.uri, async (monitor) => {
      expect(summaryOf(await monitor.next())).toBeDefined();
      await bulk.client.end();
      await expect.poll(async () => summaryOf(await monitor.next())).toBeUndefined();
    });
  });
});

test('a server a second away is not taken for a frozen one', async () => {
  const actors = await stageHang(world.stage);
  const verdict = await throughLink(world.stage, { roundTripMillis: 1000 }, snapshot);
  expect(shapes(verdict, actors)).toEqual(blocked('a', 'b'));
});

test("a statement's text is fetched again only when it changes", async () => {
  const text = (letter) => `select '${letter.repeat(100_000)}'`;
  const a = await world.stage.session('a', text('a'));
  const link = {};
  await throughLink(world.stage, link, (uri) =>
    watch(uri, async (monitor) => {
      const query = async () => nodeOf(await monitor.next(), a).backend.query;
      expect(await query()).toBe(text('a'));
      const before = link.bytes;
      expect(await query()).toBe(text('a'));
      expect(link.bytes - before).toBeLessThan(20_000);
      await a.run(text('b'));
      expect(await query()).toBe(text('b'));
    }),
  );
});

test('texts that are too much to fetch are cut, which the verdict says', async () => {
  const text = `select '${'a'.repeat(1_000_000)}'`;
  const actors = await Promise.all(Array.from({ length: 10 }, () => world.stage.session('a', text)));
  const verdict = await watch(world.stage.uri, (monitor) => monitor.next());
  const { query } = nodeOf(verdict, actors[0]).backend;
  expect([text.startsWith(query), query.length < text.length]).toEqual([true, true]);
  expect(verdict.blindSpots.map(({ what }) => what).join()).toContain('only the start');
});
