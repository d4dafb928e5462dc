/** With default settings, a session that keeps a table with no transaction must not get the only transaction accused. */
import { describe, expect, test } from 'vitest';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { blocked } from '../../support/answers.js';
import { nextSecond, play, quickSnapshot, useMariadb } from '../../support/mariadb.js';
import { shapes } from '../../support/servers.js';

const READER = ['d BEGIN', 'd SELECT * FROM customers'];
const ALTER = 'b ALTER TABLE orders ADD note int';
const EXPORT = 'a FLUSH TABLES orders FOR EXPORT';

function expectOnlySuspects({ findings: [{ suspects, remedies }] }, { a, d }) {
  expect(suspects.map(({ backend }) => backend.pid)).toEqual(expect.arrayContaining([a.pid, d.pid]));
  expect(remedies.flatMap(({ actions }) => actions).filter(({ kind }) => kind === 'terminate')).toEqual([]);
}

// Each has a server of its own, since the counts of one case would decide the next.
describe.for(['a LOCK TABLES orders READ', EXPORT, 'a FLUSH TABLES orders WITH READ LOCK'])(
  'after %s',
  (steps) => {
    const world = useMariadb();

    test('the only transaction is a suspect, and once the table is given back it can be a root', async () => {
      const { a, b, d } = await play(world.stage, [...steps.split('; '), ...READER, ALTER]);
      await withMonitor([world.stage.uri], { lookGapMillis: 120 }, async (monitor) => {
        expectOnlySuspects(await monitor.snapshot(), { a, d });
        await a.run('UNLOCK TABLES');
        expect(await b.outcome).toBeNull();
        await b.block('ALTER TABLE customers ADD note int, ALGORITHM = COPY');
        expect(shapes(await monitor.snapshot(), { b, d })).toEqual(blocked(['d'], ['b']));
      });
    });
  },
);

describe.for([
  'x UNLOCK TABLES; a LOCK TABLES orders WRITE',
  'a HANDLER orders OPEN',
  'a BACKUP LOCK orders',
  'a BACKUP LOCK orders; x BACKUP LOCK orders',
  'x BACKUP UNLOCK; a BACKUP LOCK orders',
])('after %s', (steps) => {
  const world = useMariadb();

  test('the only transaction is a suspect', async () => {
    const actors = await play(world.stage, [...steps.split('; '), ...READER, ALTER]);
    expectOnlySuspects(await quickSnapshot(world.stage.uri), actors);
  });
});

describe("InnoDB's list of sessions", () => {
  const world = useMariadb();

  test('a keeper is not forgotten while it runs a statement', async () => {
    const actors = await play(world.stage, [EXPORT, ...READER, ALTER]);
    await withMonitor([world.stage.uri], { lookGapMillis: 120 }, async (monitor) => {
      await monitor.snapshot();
      await nextSecond();
      await actors.a.block('SELECT SLEEP(600) FROM orders');
      await monitor.snapshot();
      expectOnlySuspects(await monitor.snapshot(), actors);
    });
  });

  test("a change of another table is not accused of a writer's wait", async () => {
    const { a, d } = await play(world.stage, [
      EXPORT,
      'd CREATE TABLE copy SELECT SLEEP(600) AS slept',
      'b UPDATE orders SET total = 1',
    ]);
    expectOnlySuspects(await quickSnapshot(world.stage.uri), { a, d });
  });

  test.for([
    'ALTER TABLE customers ADD note int, ALGORITHM = COPY',
    'CREATE TRIGGER t BEFORE INSERT ON customers FOR EACH ROW SET @n = 1',
  ])('%s is not taken for a keeper as it waits', async (change) => {
    const actors = await play(world.stage, [...READER, `b ${change}`]);
    expect(shapes(await quickSnapshot(world.stage.uri), actors)).toEqual(blocked(['d'], ['b']));
  });

  test('nobody is ruled out when the server cuts the list short', async () => {
    const { admin, uri } = world.stage;
    await admin.query('CREATE TABLE big (id int PRIMARY KEY) SELECT seq AS id FROM seq_1_to_10000');
    const actors = await play(world.stage, [EXPORT, ...READER, ALTER]);
    await nextSecond();
    for (let i = 0; i < 3; i++)
      await world.stage.session('BEGIN', 'SELECT COUNT(*) FROM big LOCK IN SHARE MODE');
    await admin.query('SET GLOBAL innodb_status_output_locks = ON');
    const [{ Status }] = await world.stage.rows('SHOW ENGINE INNODB STATUS');
    expect(Status).toContain('... truncated...');
    expectOnlySuspects(await quickSnapshot(uri), actors);
  });
});
