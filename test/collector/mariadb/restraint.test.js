/** What must not be claimed, and what must not be signalled. */
import { expect, test } from 'vitest';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { blocked } from '../../support/answers.js';
import { guardOn } from '../../support/guard.js';
import { freedBy, nextSecond, play, quickSnapshot, useMariadb } from '../../support/mariadb.js';
import { screen } from '../../support/screen.js';
import { shapes } from '../../support/servers.js';

const world = useMariadb();
const UPDATE = 'UPDATE orders SET total = 1 WHERE id = 1';
const BEHIND_READER = [
  'a BEGIN',
  'a SELECT * FROM orders',
  'b ALTER TABLE orders ADD note int',
  'c SELECT * FROM orders',
];
const OTHER_READER = ['d BEGIN', 'd SELECT * FROM customers'];

test('a transaction that began after the ALTER is ruled out, and the rest is said to be inferred', async () => {
  const actors = await play(world.stage, BEHIND_READER);
  await nextSecond();
  await play(world.stage, OTHER_READER);
  const verdict = await quickSnapshot(world.stage.uri);
  expect(shapes(verdict, actors)).toEqual(blocked(['a'], ['b', 'c']));
  expect(verdict.headline).toMatch(/\(inferred\)\.$/);
  expect(verdict.findings[0].hints).toContainEqual(expect.stringContaining('INSTALL SONAME'));

  await world.stage.admin.query("INSTALL SONAME 'metadata_lock_info'");
  const { headline } = await quickSnapshot(world.stage.uri);
  await world.stage.admin.query("UNINSTALL SONAME 'metadata_lock_info'");
  expect(headline).toMatch(new RegExp(`^Connection ${actors.a.pid} .*orders\\.$`));
});

test('of two that began before it, no command ends either', async () => {
  const actors = await play(world.stage, [...OTHER_READER, ...BEHIND_READER]);
  const verdict = await quickSnapshot(world.stage.uri);
  expect(shapes(verdict, actors)).toEqual(blocked(['a', 'd'], ['b', 'c']));
  expect(verdict.findings[0].suspects).toHaveLength(2);
  expect(verdict.findings[0].remedies.flatMap(({ actions }) => actions)).toMatchObject([
    { kind: 'cancel', pid: actors.b.pid },
  ]);
});

test('the tree marks a suspect, and does not call it a root', async () => {
  const { stage } = world;
  const others = [...'defghi'].flatMap((who) => [`${who} BEGIN`, `${who} SELECT * FROM customers`]);
  const bystanders = await play(stage, others);
  const { a } = await play(stage, BEHIND_READER);
  const drawn = async () => screen(await quickSnapshot(stage.uri), { height: 40 }).join('\n');
  const inDoubt = await drawn();
  expect(inDoubt).toMatch(/^> connection \d+ \(a suspect\) is idle/m);
  expect(inDoubt).toMatch(/and \d more suspects/);
  for (const bystander of Object.values(bystanders)) await bystander.run('COMMIT');
  expect(await drawn()).toContain(`> connection ${a.pid} is idle`);
});

test("a transaction is not accused of having a table that is not InnoDB's, however the tables are named", async () => {
  const { stage } = world;
  await stage.admin.query(`CREATE TABLE old (id int) ENGINE = MyISAM;
    CREATE TABLE \`Größe-2\` (id int) PARTITION BY HASH (id) PARTITIONS 2`);
  const { a, b, d } = await play(stage, [
    'd BEGIN',
    'd SELECT * FROM `Größe-2`',
    'a BEGIN',
    'a SELECT * FROM old',
    'b ALTER TABLE old ADD note int',
  ]);
  const suspectsOf = async () =>
    (await quickSnapshot(stage.uri)).findings[0].suspects.map(({ backend }) => backend.pid);
  expect(await suspectsOf()).toEqual(expect.arrayContaining([a.pid, d.pid]));
  await a.run('COMMIT');
  await b.outcome;
  await b.block('ALTER TABLE `Größe-2` ADD note int');
  expect(await suspectsOf()).toEqual([]);
});

test('a transaction that began while the ALTER copied its table is not ruled out', async () => {
  const { stage } = world;
  // The ALTER stands still in its copy for as long as a row is locked.
  const xid = "'copy'";
  const writer = await stage.session(`XA START ${xid}`, UPDATE, `XA END ${xid}`, `XA PREPARE ${xid}`);
  await writer.client.end();
  const actors = await play(stage, [
    ...OTHER_READER,
    'b ALTER TABLE orders MODIFY total bigint, LOCK = SHARED',
  ]);
  await nextSecond();
  Object.assign(actors, await play(stage, ['a BEGIN', 'a SELECT * FROM orders']));
  await stage.admin.query(`XA ROLLBACK ${xid}`);
  await expect
    .poll(() => stage.rows("SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock'"))
    .toHaveLength(1);
  expect(shapes(await quickSnapshot(stage.uri), actors)).toEqual(blocked(['a', 'd'], ['b']));
});

test('nor is one that got in while the ALTER waited for an earlier one', async () => {
  const { stage } = world;
  const first = await play(stage, [
    'x BEGIN',
    'x SELECT * FROM orders',
    'y ALTER TABLE orders ADD other int',
  ]);
  const actors = await play(stage, [
    ...OTHER_READER,
    'b ALTER TABLE orders ADD note int',
    'a BEGIN',
    'a SELECT * FROM orders',
  ]);
  await nextSecond();
  await first.x.run('COMMIT');
  await Promise.all([first.y.outcome, actors.a.outcome]);
  await actors.b.untilEndedOrBlocked();
  expect(shapes(await quickSnapshot(stage.uri), actors)).toEqual(blocked(['a', 'd'], ['b']));

  await first.y.client.end();
  Object.assign(actors, await play(stage, ['c SELECT * FROM orders']));
  expect(shapes(await quickSnapshot(stage.uri), actors)).toEqual(blocked(['a', 'd'], ['b', 'c']));
});

test('with nobody behind the ALTER, sessions that came later do not bring a later transaction back in', async () => {
  const actors = await play(world.stage, BEHIND_READER.slice(0, -1));
  await nextSecond();
  await play(world.stage, [...OTHER_READER, 'e SELECT * FROM customers']);
  await world.stage.session();
  expect(shapes(await quickSnapshot(world.stage.uri), actors)).toEqual(blocked(['a'], ['b']));
});

test('a dump that keeps the global read lock while it reads is terminated, since a cancel would free nobody', async () => {
  const { stage } = world;
  const { a, b } = await play(stage, [
    'a FLUSH TABLES WITH READ LOCK',
    `b ${UPDATE}`,
    'a SELECT SLEEP(600) FROM customers',
  ]);
  // Any other session would be a suspect too.
  await stage.admin.end();
  const [{ remedies, hints }] = (await quickSnapshot(stage.uri)).findings;
  stage.admin = await world.server.connect();
  expect(hints).toContainEqual(expect.stringContaining('would now wait for the backup lock too'));
  expect(remedies.flatMap(({ actions }) => actions)).toMatchObject([{ kind: 'terminate', pid: a.pid }]);
  await stage.admin.query(remedies[0].commands[0].text);
  expect(await b.outcome).toBeNull();
});

test("another waitgraph's connection is no suspect for a lock that any session might have", async () => {
  const { stage } = world;
  const { a } = await play(stage, ['a FLUSH TABLES WITH READ LOCK', `b ${UPDATE}`]);
  await stage.admin.end();
  const { findings, nodes } = await withMonitor([stage.uri], { lookGapMillis: 120 }, async (dashboard) => {
    await dashboard.snapshot();
    return quickSnapshot(stage.uri);
  });
  stage.admin = await world.server.connect();
  expect(nodes.filter(({ backend }) => backend?.application === 'waitgraph')).toHaveLength(1);
  expect(findings).toMatchObject([{ roots: [{ backend: { pid: a.pid } }], suspects: [] }]);
  expect(findings[0].remedies[0].actions).toMatchObject([{ kind: 'terminate', pid: a.pid }]);
});

test('of two that wait to insert one key, neither is counted as freed for certain', async () => {
  const insert = 'INSERT INTO orders (id) VALUES (7)';
  const actors = await play(world.stage, ['a BEGIN', ...['a', 'b', 'c'].map((who) => `${who} ${insert}`)]);
  const [remedy] = (await quickSnapshot(world.stage.uri)).findings[0].remedies;
  expect(remedy).toMatchObject({ action: { pid: actors.a.pid }, frees: 0, mayFree: 2 });
  expect(await freedBy(world.stage, remedy, Object.values(actors))).toHaveLength(1);
});

const [LOCK_GAP, INSERT] = [
  'SELECT * FROM orders WHERE id = 2 FOR UPDATE',
  'INSERT INTO orders (id) VALUES (4)',
];

test.for([
  ['a gap that another has locked since', [`a ${LOCK_GAP}`, `b ${INSERT}`, 'c BEGIN', `c ${LOCK_GAP}`], 0, 1],
  [
    'a key in a gap that another has locked',
    [`a ${INSERT}`, `b ${INSERT}`, 'c BEGIN', `c ${LOCK_GAP}`],
    0,
    1,
  ],
  [
    'a gap, in a transaction with other rows',
    [`a ${LOCK_GAP}`, 'b BEGIN', `b ${UPDATE}`, `b ${INSERT}`],
    1,
    0,
  ],
])('an insert that waits for %s is freed as counted', async ([, steps, frees, mayFree]) => {
  const actors = await play(world.stage, ['a BEGIN', ...steps]);
  const [remedy] = (await quickSnapshot(world.stage.uri)).findings[0].remedies;
  expect(await freedBy(world.stage, remedy, Object.values(actors))).toHaveLength(frees);
  expect(remedy).toMatchObject({ action: { pid: actors.a.pid }, frees, mayFree });
});

test('a command does nothing once its target has moved on', async () => {
  const { a, b } = await play(world.stage, BEHIND_READER);
  const { remedies } = (await quickSnapshot(world.stage.uri)).findings[0];
  await a.run('COMMIT');
  await b.outcome;
  await a.run('BEGIN', 'SELECT * FROM orders');
  await b.block('ALTER TABLE orders ADD other int');
  expect(remedies.map(({ action }) => action.kind)).toEqual(['cancel', 'terminate']);
  for (const { commands } of remedies) await world.stage.admin.query(commands[0].text);
  await a.run('COMMIT');
  expect(await b.outcome).toBeNull();
});

test('the guard ends the holder of a row, and nobody who is only inferred', async () => {
  const actors = await play(world.stage, BEHIND_READER);
  await withMonitor([world.stage.uri], {}, async (monitor) => {
    const guard = guardOn(monitor, [{ user: 'root', blocking: 1, for: '0s', action: 'terminate' }]);
    expect(await guard.look(4)).toEqual([]);
    await actors.a.run('COMMIT');
    await actors.b.outcome;
    const { a, b } = await play(world.stage, ['a BEGIN', `a ${UPDATE}`, `b ${UPDATE}`]);
    expect(await guard.look(4)).toEqual([['done', a.pid]]);
    expect(await b.outcome).toBeNull();
  });
});
