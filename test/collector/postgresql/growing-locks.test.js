import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { waitgraph } from '../../support/cli.js';
import { holdMany, roomFor } from '../../support/many-locks.js';
import { recordLooks, temporaryFile } from '../../support/recordings.js';
import { shapes, usePostgres, watch } from '../../support/servers.js';
import { startWatch } from '../../support/watching.js';

const lock = (key) => `select pg_advisory_xact_lock(${key})`;
const readAtOf = ({ instances }) => instances[0].lockSummary.readAt;

describe('beside 200,000 locks', () => {
  const world = usePostgres({ ...roomFor(200_000, 100), deadlock_timeout: '1h' });

  /** Two sessions that have a lock each, of which `b` waits for `a`. */
  async function halfCycle(a, b) {
    await a.run('begin', lock(1));
    await (await b.run('begin', lock(2))).block(lock(1));
    return async () => {
      await world.stage.admin.query(`select pg_cancel_backend(${b.pid})`);
      await b.outcome;
      await b.run('rollback');
      await a.outcome;
      await a.run('rollback');
    };
  }

  /** Has `play` come and go until it gets no read in three looks, and leaves that one in place. */
  async function untilUnread(monitor, play) {
    for (;;) {
      const before = readAtOf(await monitor.next());
      const undo = await play();
      for (let look = 0; look < 3; look++) await monitor.next();
      if (readAtOf(monitor.latest) === before) return;
      await undo();
    }
  }

  async function begin() {
    const actors = { a: await world.stage.actor('a'), b: await world.stage.actor('b') };
    await holdMany(world.stage, 200_000);
    return actors;
  }

  const DEADLOCK = [{ kind: 'deadlock', roots: ['a', 'b'] }];

  test('a cycle is a deadlock in three looks, after other waits have used up the reads', async () => {
    const { a, b } = await begin();
    await watch(world.stage.uri, async (monitor) => {
      await untilUnread(monitor, () => halfCycle(a, b));
      await a.block(lock(2));
      for (let look = 0; look < 3; look++) await monitor.next();
      expect(shapes(monitor.latest, { a, b })).toMatchObject(DEADLOCK);
    });
  });

  test('after brief cycles have used up theirs, one that lasts is a deadlock within 5 s, for one read', async () => {
    const { a, b } = await begin();
    await watch(world.stage.uri, async (monitor) => {
      await untilUnread(monitor, async () => {
        const undo = await halfCycle(a, b);
        await a.block(lock(2));
        return undo;
      });
      const reads = new Set([readAtOf(monitor.latest)]);
      const statuses = [];
      while (statuses.length < 5) {
        await sleep(1000);
        statuses.push((await monitor.next()).status);
        reads.add(readAtOf(monitor.latest));
      }
      expect([statuses.slice(3), reads.size]).toEqual([['deadlock', 'deadlock'], 2]);
    });
  });

  test('a cycle is found although the wait that closes it is younger than 70 others', async () => {
    const { stage } = world;
    const crowd = await Promise.all(Array.from({ length: 70 }, () => stage.actor('web')));
    const { a, b } = await begin();
    await watch(stage.uri, async (monitor) => {
      await untilUnread(monitor, () => halfCycle(a, b));
      for (const actor of crowd) actor.start(lock(2));
      await stage.untilWaiting('advisory', 71);
      await a.block(lock(2));
      for (let look = 0; look < 4; look++) await monitor.next();
      expect(shapes(monitor.latest, { a, b })).toMatchObject(DEADLOCK);
    });
  });
});

describe('when the lock table grows to 30,000 as a chain forms', () => {
  const world = usePostgres(roomFor(35_000));
  const update = (id) => `update t set v = 1 where id = ${id}`;
  const CHAINS = [
    ['begin; table t', 'alter table t add note text', 'table t', update(1)],
    [`begin; ${update(1)}`, `begin; ${update(2)}; ${update(1)}`, update(2), update(1)],
    [`begin; ${lock(1)}`, `${lock(2)}; ${lock(1)}`, lock(2), lock(1)],
  ];
  const incidentsIn = async (path) =>
    JSON.parse((await waitgraph(['report', '--format=json', path])).stdout).incidents;

  test('a look that is late, and sees the whole chain for the first time, finds no queue that moves', async () => {
    const { stage } = world;
    await createTable(stage);
    const actors = await Promise.all(CHAINS[0].map(() => stage.actor('app')));
    const looks = await watch(stage.uri, async (monitor) => {
      await monitor.next();
      for (const [index, actor] of actors.entries()) await actor.attempt(CHAINS[0][index]);
      await Promise.all([holdMany(stage, 30_000), sleep(1100)]);
      await monitor.next();
      const [first] = monitor.looks;
      await monitor.next();
      return [first, ...monitor.looks];
    });
    expect((await incidentsIn(recordLooks(looks))).map(({ kind }) => kind)).toEqual(['blocked']);
  });

  const loads = fc.record({
    chain: fc.constantFrom(...CHAINS),
    growsBefore: fc.nat(3),
    pauses: fc.array(fc.constantFrom(0, 0, 300, 1200), { minLength: 4, maxLength: 4 }),
  });
  const runs = { seed: Number(process.env.GROWTH_SEED ?? 1), numRuns: Number(process.env.GROWTH_RUNS ?? 1) };

  test.for(fc.sample(loads, runs))(
    'the report has what watch raised, in load %#',
    async ({ chain, growsBefore, pauses }) => {
      const { stage } = world;
      await createTable(stage);
      const path = temporaryFile();
      const watcher = await startWatch([stage.uri, '--output', path, '--stuck-after=2s']);
      for (const [index, sql] of chain.entries()) {
        if (index === growsBefore) await holdMany(stage, 30_000);
        await (await stage.actor('app')).attempt(sql);
        await sleep(pauses[index]);
      }
      await expect.poll(() => watcher.events().length).toBeGreaterThan(0);
      await watcher.stop();
      const raised = watcher.events().filter(({ event }) => event === 'opened');
      expect((await incidentsIn(path)).map(({ id, kind }) => [id, kind])).toEqual(
        raised.map(({ id, finding }) => [id, finding.kind]),
      );
      expect(raised.map(({ status }) => status)).toEqual(['stuck']);
    },
  );
});
