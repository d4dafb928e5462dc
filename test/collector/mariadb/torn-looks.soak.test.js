/** A look is several statements, and on a busy host a lock may change hands between two of them. */
import { setTimeout as sleep } from 'node:timers/promises';
import mysql from 'mysql2/promise';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { play, SET_UPS, untilCalm, useMariadb } from '../../support/mariadb.js';

const READ = 'SELECT * FROM orders';
const UPDATE = 'UPDATE orders SET total = total + 1 WHERE id = 1';
const THREADS = /AS isMonitor/;

const queueOfFive = async (stage) =>
  Object.values(
    await play(
      stage,
      [...'abcde'].flatMap((who) => [`${who} BEGIN`, `${who} ${UPDATE}`]),
    ),
  );

/** Takes a look for each of `events`, which happens just before the look's first statement that matches. */
async function lastRootsWith(uri, statement, events) {
  const { prototype } = mysql.PromiseConnection;
  const { query } = prototype;
  let due;
  const spy = vi.spyOn(prototype, 'query').mockImplementation(async function (sql, ...rest) {
    const event = statement.test(sql) && due;
    if (event) {
      due = undefined;
      await event();
    }
    return query.call(this, sql, ...rest);
  });
  onTestFinished(() => spy.mockRestore());
  return withMonitor([uri], {}, async (monitor) => {
    let verdict;
    for (due of events) {
      verdict = await monitor.next();
      expect(due, 'the look had no such statement').toBeUndefined();
    }
    return verdict.findings.flatMap(({ roots }) => roots.map(({ label }) => label));
  });
}

describe.for([
  ['the plugin', /FROM information_schema.METADATA_LOCK_INFO/],
  ['the instrument', /FROM performance_schema.metadata_locks/],
])('with %s', ([setUp, holders]) => {
  const world = useMariadb(SET_UPS[setUp]);

  test.for([
    ['holders', holders],
    ['threads', THREADS],
  ])('an ALTER that ends just before the %s are listed has no root', async ([, statement]) => {
    const { stage } = world;
    const { a, b, c } = await play(stage, [
      'c DO 0',
      'a BEGIN',
      `a ${READ}`,
      "b ALTER TABLE orders COMMENT = 'x'",
    ]);
    const handOver = async () => {
      await a.run('COMMIT');
      await b.outcome;
      for (const reader of [a, c]) await reader.run('BEGIN', READ);
    };
    expect(await lastRootsWith(stage.uri, statement, [undefined, handOver])).toEqual([]);
  });

  test("an ALTER's idle readers are named before a row's queue that moves", async () => {
    const { stage } = world;
    const { r } = await play(stage, ['r BEGIN', `r ${READ}`]);
    const [first, second] = await queueOfFive(stage);
    await play(stage, ["z ALTER TABLE orders COMMENT = 'x'"]);
    const handOver = () => Promise.all([second.outcome, first.run('COMMIT')]);
    const roots = await lastRootsWith(stage.uri, /GLOBAL_STATUS/, [undefined, handOver]);
    expect(roots.pop()).toMatch(/^the lock on a row/);
    expect(roots.sort()).toEqual([r, second].map(({ pid }) => `connection ${pid}`).sort());
  });
});

describe("a row's queue that moves during two looks running has no root", () => {
  const world = useMariadb();

  test('when the pairs come from a later copy than the locks', async () => {
    const actors = await queueOfFive(world.stage);
    const handOvers = actors.slice(0, 2).map((holder) => async () => {
      await holder.run('COMMIT');
      await untilCalm(world.stage, actors);
      await sleep(150);
    });
    expect(await lastRootsWith(world.stage.uri, /INNODB_LOCK_WAITS/, handOvers)).toEqual([]);
  });

  test('when its holder disconnects before the threads are listed', async () => {
    const actors = await queueOfFive(world.stage);
    const handOvers = actors.slice(0, 2).map((holder, turn) => async () => {
      await world.stage.admin.query(`KILL ${holder.pid}`);
      await actors[turn + 1].outcome;
      const listed = () =>
        world.stage.rows(`SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = ${holder.pid}`);
      await expect.poll(listed).toEqual([]);
    });
    expect(await lastRootsWith(world.stage.uri, THREADS, handOvers)).toEqual([]);
  });
});
