/** PROCESSLIST now and then gives a false row, and one at the head of a queue would hide the whole queue. */
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { openSession } from '../../../dist/agent/engines/mariadb/session.js';
import { resolveTarget } from '../../../dist/agent/engines/mariadb/target.js';
import { readThreads } from '../../../dist/agent/engines/mariadb/threads.js';
import { play, useMariadb } from '../../support/mariadb.js';

const world = useMariadb();
const READ = 'SELECT * FROM orders';
const ALTER = 'ALTER TABLE orders ADD note int';
const WAITING = 'Waiting for table metadata lock';

async function queueBehindReader(readers) {
  const { stage } = world;
  const { a, b } = await play(stage, ['a BEGIN', `a ${READ}`, `b ${ALTER}`]);
  const actors = [a, b];
  while (actors.length < 2 + readers) actors.push((await play(stage, [`c ${READ}`])).c);
  const session = await openSession(resolveTarget(stage.uri), new AbortController().signal);
  onTestFinished(() => session.client.end());
  return { session, alter: b, pids: new Set(actors.map(({ pid }) => pid)) };
}

test('no waiter is lost from a look while others read the list of threads', async () => {
  const { session, pids } = await queueBehindReader(30);
  const rival = await world.stage.session();
  const list = 'SELECT COUNT(INFO) INTO @n FROM information_schema.PROCESSLIST';
  const seen = new Set();
  let reads = 0;
  // One endless statement would itself be in doubt after a second, and every read would be repeated.
  const compete = async () => {
    while (reads < 5000) await rival.run(`FOR i IN 1..100 DO ${list}; END FOR`);
  };
  const look = async () => {
    for (; reads < 5000; reads++)
      for (const { id, command, state, info } of (await readThreads(session)).threads)
        if (pids.has(id)) seen.add([command, state, info].join());
  };
  await Promise.all([compete(), look()]);
  expect([...seen].sort()).toEqual([`Query,${WAITING},${ALTER}`, `Query,${WAITING},${READ}`, 'Sleep,,']);
});

/** A real server gives these too seldom for a test to wait for them, so they are written over its rows. */
const BUSY = { command: 'Busy', info: null, db: null };
const WOKEN = { state: 'Opening tables' };

test.for([
  ['has just woken', [WOKEN]],
  ['is busy twice', [BUSY, BUSY]],
  ['is busy, and has then just woken', [BUSY, WOKEN]],
])('a waiter that %s is still a waiter', async ([, faults]) => {
  const { session, alter } = await queueBehindReader(1);
  await sleep(1000);
  const rowIn = (threads) => threads.find(({ id }) => id === alter.pid);
  const remaining = [...faults];
  const query = async (sql) => {
    const answer = await session.client.query(sql);
    Object.assign(rowIn(answer[0].at(-1)), remaining.shift());
    return answer;
  };
  const { threads } = await readThreads({ ...session, client: { query } });
  expect(rowIn(threads)).toMatchObject({ command: 'Query', state: WAITING, info: ALTER });
});
