/** These depend on how long things take, so they need the machine to themselves. */
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { play, quickSnapshot, useMariadb } from '../../support/mariadb.js';

const world = useMariadb();
const UPDATE = 'UPDATE orders SET total = 1 WHERE id = 1';
const BEHIND_READER = [
  'a BEGIN',
  'a SELECT * FROM orders',
  'b ALTER TABLE orders ADD note int',
  'c SELECT * FROM orders',
];

test('the prevention works: the ALTER gives up, and the idle transaction is ended', async () => {
  const { stage } = world;
  await play(stage, BEHIND_READER);
  const [timeout, limit] = (await quickSnapshot(stage.uri)).findings[0].prevention.flatMap(({ sql }) => sql);
  await stage.admin.query(limit.replace('60', '3'));
  const reader = await stage.session('BEGIN', 'SELECT * FROM customers');
  await stage.admin.query('SET GLOBAL idle_transaction_timeout = 0');
  const change = 'ALTER TABLE customers ADD note int';
  const migration = await stage.session(timeout);
  await expect(migration.run(change)).rejects.toMatchObject({ code: 'ER_LOCK_WAIT_TIMEOUT' });
  await migration.run(change);
  await expect(reader.run('COMMIT')).rejects.toThrow();
});

test('a root that got a KILL QUERY while idle is still idle, and one that rolls back is left to finish', async () => {
  const { stage } = world;
  const actors = await play(stage, [
    'a BEGIN',
    `a ${UPDATE}`,
    'a INSERT INTO orders SELECT seq, 0, seq FROM seq_10_to_150000',
    `b ${UPDATE}`,
  ]);
  await stage.admin.query(`KILL QUERY ${actors.a.pid}`);
  const [idle] = (await quickSnapshot(stage.uri)).findings;
  expect(idle.summary).toContain('is idle in a transaction');
  await stage.admin.query(idle.remedies[0].commands[0].text);
  const [{ remedies }] = (await quickSnapshot(stage.uri)).findings;
  expect(remedies).toMatchObject([{ title: expect.stringContaining('to roll back'), commands: [] }]);
  expect(await actors.b.outcome).toBeNull();
});

test("an old copy of InnoDB's tables is not believed", async () => {
  const { stage } = world;
  const { a, b } = await play(stage, ['a BEGIN', `a ${UPDATE}`, `b ${UPDATE}`]);
  await sleep(110);
  const read = 'SELECT COUNT(*) INTO @n FROM information_schema.INNODB_LOCK_WAITS';
  const reader = await stage.session(read);
  reader.start(`BEGIN NOT ATOMIC LOOP ${read}; DO SLEEP(0.002); END LOOP; END`);
  await a.run('COMMIT');
  await b.outcome;
  const verdict = await quickSnapshot(stage.uri);
  expect(verdict).toMatchObject({ status: 'unsure', findings: [] });
  expect(verdict.blindSpots[0].what).toContain('nobody has read them for 100 ms');
});

test("beside more than 1,000 waiters for a row, InnoDB's tables are left alone, and nothing is called well", async () => {
  const { stage } = world;
  await stage.admin.query('SET GLOBAL max_connections = 1200');
  await stage.session('BEGIN', UPDATE);
  for (let count = 0; count < 1001; count++) (await stage.session()).start(UPDATE);
  const counter = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'";
  await expect.poll(() => stage.rows(counter)).toMatchObject([{ Value: '1001' }]);
  const { status, isCalm, blindSpots } = await quickSnapshot(stage.uri);
  expect(status === 'ok' || isCalm).toBe(false);
  expect(blindSpots[0].what).toContain('more than 1000 sessions wait for rows');
});
