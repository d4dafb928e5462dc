/** Every kind of MariaDB's lock waits, with its right answer, for a server of any set-up. */
import { expect, test } from 'vitest';
import { blocked } from './answers.js';
import { freedBy, play, quickSnapshot, SET_UPS, useMariadb } from './mariadb.js';
import { shapes } from './servers.js';

const UPDATE = 'UPDATE orders SET total = total + 1 WHERE id = 1';
const READ = 'SELECT * FROM orders';
const ALTER = 'ALTER TABLE orders ADD note int';
const INSERT = 'INSERT INTO orders VALUES (2, 0, 2)';
const SLOW = 'SELECT SLEEP(600) FROM orders';
const MYISAM = ['z CREATE TABLE old (id int) ENGINE = MyISAM', 'z INSERT INTO old VALUES (1), (2)'];

/** The steps, what the first waiter waits for, and what the first remedy does to whom. `a` is the root. */
const WAITS = {
  'a row': [
    ['a BEGIN', `a ${UPDATE}`, `b ${UPDATE}`, `c ${UPDATE}`],
    /^a row of table \w+\.orders$/,
    'terminate a',
  ],
  'a row that a reader shares': [
    [
      'a BEGIN',
      `a ${READ} WHERE id = 1 LOCK IN SHARE MODE`,
      `b ${UPDATE}`,
      `c ${READ} WHERE id = 1 LOCK IN SHARE MODE`,
    ],
    /^a row of/,
    'cancel b',
  ],
  'a gap': [
    ['a BEGIN', `a ${READ} WHERE id = 3 FOR UPDATE`, `b ${INSERT}`],
    /^a gap in table/,
    'terminate a',
  ],
  'the gap after the last row': [
    ['a BEGIN', `a ${READ} WHERE id > 20 FOR UPDATE`, 'b INSERT INTO orders VALUES (30, 0, 30)'],
    /^a gap in table/,
    'terminate a',
  ],
  'a unique key': [
    ['a BEGIN', `a ${INSERT}`, 'b INSERT INTO orders VALUES (3, 0, 2)'],
    /^a key of index code of table/,
    'terminate a',
  ],
  'an ALTER behind an idle reader': [
    ['a BEGIN', `a ${READ}`, `b ${ALTER}`, `c ${READ}`],
    /EXCLUSIVE on table \w+\.orders$/,
    'cancel b',
  ],
  'a DROP, with a comment before it': [
    ['a BEGIN', `a ${READ}`, 'b /* migration */ DROP TABLE IF EXISTS `orders`', `c ${UPDATE}`],
    /orders$/,
    'cancel b',
  ],
  'a RENAME that has one of its tables': [
    ['a BEGIN', `a ${READ}`, 'b RENAME TABLE customers TO x, orders TO y', `c ${READ}`],
    /orders$/,
    'cancel b',
  ],
  'a flush behind a long query': [
    [`a ${SLOW}`, 'b FLUSH TABLES orders', `c ${INSERT}`],
    /orders$/,
    'cancel b',
  ],
  'a global read lock behind a long write': [
    [
      'a UPDATE orders SET total = SLEEP(600) WHERE id = 1',
      'b FLUSH TABLES WITH READ LOCK',
      'c INSERT INTO customers VALUES (2, 0)',
    ],
    /^the backup lock$/,
    'cancel b',
  ],
  'a write behind a global read lock': [
    ['a FLUSH TABLES WITH READ LOCK', `b ${INSERT}`],
    /^the backup lock$/,
    'unmarked',
  ],
  'a commit behind a backup': [
    ['b BEGIN', `b ${INSERT}`, 'a BACKUP STAGE START', 'a BACKUP STAGE BLOCK_COMMIT', 'b COMMIT'],
    /^the backup lock$/,
    'unmarked',
  ],
  'a user lock': [
    ["a SELECT GET_LOCK('job', 0)", "b SELECT GET_LOCK('job', 600)", 'c SELECT GET_LOCK("job", 600)'],
    /^user lock 'job'$/,
    'terminate a',
  ],
  'a table of MyISAM': [
    [...MYISAM, 'a SELECT SLEEP(600) FROM old', 'b UPDATE old SET id = 2', 'c SELECT * FROM old'],
    /^the rows of table \w+\.old$/,
    'cancel b',
  ],
  // These come last, since a LOCK TABLES that ends with its connection leaves the server's counters in doubt.
  'LOCK TABLES WRITE': [['a LOCK TABLES orders WRITE', `b ${READ}`], /SHARED_READ on table/, 'unmarked'],
  'LOCK TABLES READ': [['a LOCK TABLES orders READ', `b ${UPDATE}`], /SHARED_WRITE on table/, 'unmarked'],
};

const ARIA = MYISAM.map((step) => step.replace('MyISAM', 'Aria'));
const CUT_OVER = 'RENAME /* gh-ost */ TABLE `orders` TO `_orders_del`, `_orders_gho` TO `orders`';

/** Those that name a project are staged from its public reports. */
const RARER_WAITS = {
  'a console that has read a table, and an upgrade (frappe/press 2356)': [
    ['a SET autocommit = 0', `a ${READ} LIMIT 1`, 'b ALTER TABLE `orders` ADD INDEX (total)', `c ${READ}`],
    /EXCLUSIVE on table \w+\.orders$/,
    'cancel b',
  ],
  'a migration whose user lock is left on another connection (flyway/flyway 3154)': [
    ["a SELECT GET_LOCK('Flyway--602', 10)", "b SELECT GET_LOCK('Flyway--602', 600)"],
    /^user lock 'Flyway--602'$/,
    'terminate a',
  ],
  'a cut-over behind a reader of the new table (github/gh-ost 887)': [
    [
      'z CREATE TABLE _orders_gho LIKE orders',
      'a BEGIN',
      'a SELECT * FROM _orders_gho',
      `b ${CUT_OVER}`,
      'c SELECT * FROM _orders_gho',
    ],
    /EXCLUSIVE on table \w+\._orders_gho$/,
    'cancel b',
  ],
  'a dump that keeps the backup lock (mydumper/mydumper 1870)': [
    ['a BACKUP STAGE START', 'a BACKUP STAGE BLOCK_DDL', `b ${ALTER}`, 'c CREATE TABLE more (id int)'],
    /^the backup lock$/,
    'unmarked',
  ],
  'a second backup': [['a BACKUP STAGE START', 'b BACKUP STAGE START'], /^the backup lock$/, 'unmarked'],
  'a table of Aria': [
    [...ARIA, 'a SELECT SLEEP(600) FROM old', 'b UPDATE old SET id = 2', 'c SELECT * FROM old'],
    /^the rows of table \w+\.old$/,
    'cancel b',
  ],
  'a DROP DATABASE': [
    [
      'z CREATE DATABASE other',
      'z CREATE TABLE other.t (id int)',
      'a BEGIN',
      'a SELECT * FROM other.t',
      'b DROP DATABASE other',
      'c DROP TABLE IF EXISTS other.u',
    ],
    /EXCLUSIVE on (a table|table other\.t)$/,
    'terminate a',
  ],
  'a stored function': [
    [
      'z CREATE FUNCTION f() RETURNS int RETURN 1',
      'a BEGIN',
      'a SELECT f() FROM orders',
      'b DROP FUNCTION f',
    ],
    /^stored function \w+\.f$/,
    'terminate a',
  ],
  'an ALTER behind a writer of the table that refers to it': [
    [
      'z CREATE TABLE items (o int REFERENCES orders (id))',
      'a BEGIN',
      'a INSERT INTO items VALUES (1)',
      `b ${ALTER}`,
      `c ${READ}`,
    ],
    /table \w+\.(items in InnoDB|orders)$/,
    'terminate a',
  ],
  'the counter of AUTO_INCREMENT': [
    [
      'z CREATE TABLE log (id int AUTO_INCREMENT PRIMARY KEY, v int)',
      'a INSERT INTO log (v) SELECT IF(id = 5, SLEEP(600), 0) FROM orders USE INDEX (PRIMARY)',
      'b INSERT INTO log (v) VALUES (1)',
    ],
    /^table \w+\.log in InnoDB$/,
    'terminate a',
  ],
  'an ALTER behind an idle reader of MyISAM': [
    [...MYISAM, 'a BEGIN', 'a SELECT * FROM old', 'b ALTER TABLE old ADD note int'],
    /EXCLUSIVE on table \w+\.old$/,
    'unmarked',
  ],
  'a table that is flushed for export': [
    ['a FLUSH TABLES orders FOR EXPORT', `b ${UPDATE}`],
    /SHARED_WRITE on table/,
    'unmarked',
  ],
  'a cut-over whose lock is not given back (github/gh-ost 1247)': [
    ['a LOCK /* gh-ost */ TABLES `orders` write', `b ${READ}`, `c ${UPDATE}`],
    /SHARED_READ on table \w+\.orders$/,
    'unmarked',
  ],
};

const letterOf = (actors, pid) => Object.keys(actors).find((letter) => actors[letter].pid === pid);

export function testEveryWait(setUp) {
  const world = useMariadb(SET_UPS[setUp]);
  const listsHolders = setUp !== 'default settings';

  test('a cycle through a row lock and a metadata lock', async () => {
    const { stage } = world;
    const actors = await play(stage, [
      ...['a BEGIN', `a ${UPDATE}`, 'b BEGIN', 'b SELECT * FROM customers'],
      ...['c ALTER TABLE customers ADD note int', `b ${UPDATE}`, 'a SELECT * FROM customers'],
    ]);
    const verdict = await quickSnapshot(stage.uri);
    const [{ summary, engineResponse, remedies }] = verdict.findings;
    if (listsHolders) {
      expect(shapes(verdict, actors)).toEqual([{ kind: 'deadlock', roots: ['a', 'b', 'c'], blocked: [] }]);
      expect(engineResponse).toMatch(/^MariaDB will not detect this/);
    } else {
      expect(shapes(verdict, actors)).toEqual(blocked(['unknown'], ['a', 'b', 'c']));
      expect(summary).toMatch(
        new RegExp(`^3 sessions may be in a deadlock .* connection ${actors.b.pid} seems to hold`),
      );
    }
    const [kind, victim, freed] = listsHolders
      ? ['terminate', actors.b, [actors.a, actors.c]]
      : ['cancel', actors.c, [actors.a]];
    expect(remedies[0]).toMatchObject({ action: { kind, pid: victim.pid }, frees: freed.length });
    expect(await freedBy(stage, remedies[0], Object.values(actors))).toEqual(freed);
  });

  test('a prepared XA transaction with no session', async () => {
    const { stage } = world;
    const xid = "'it''s', 'b', 7";
    const first = await stage.session(`XA START ${xid}`, UPDATE, `XA END ${xid}`, `XA PREPARE ${xid}`);
    await first.client.end();
    const actors = await play(stage, [`b ${UPDATE}`]);
    const verdict = await quickSnapshot(stage.uri);
    expect(shapes(verdict, actors)).toEqual(blocked(['prepared'], ['b']));
    expect(await freedBy(stage, verdict.findings[0].remedies[0], [actors.b])).toEqual([actors.b]);
  });

  testWaits(world, WAITS, listsHolders);
}

export const testRarerWaits = (setUp) =>
  testWaits(useMariadb(SET_UPS[setUp]), RARER_WAITS, setUp !== 'default settings');

function testWaits(world, waits, listsHolders) {
  test.for(Object.keys(waits))('%s', async (name) => {
    const { stage } = world;
    const [steps, what, first] = waits[name];
    const { z, ...actors } = await play(stage, steps);
    await z?.client.end();
    const verdict = await quickSnapshot(stage.uri);
    const [finding] = verdict.findings;
    const waiters = Object.keys(actors).filter((letter) => letter !== 'a');
    expect(finding.blocked.find(({ backend }) => backend.pid === actors.b.pid).wait.what).toMatch(what);

    if (first === 'unmarked' && !listsHolders) {
      // Nothing tells that session from the stage's own.
      expect(shapes(verdict, { ...actors, admin: { pid: stage.admin.threadId } })).toEqual(
        blocked(['a', 'admin'], waiters),
      );
      expect(finding.suspects).toHaveLength(2);
      return expect(finding.remedies.flatMap(({ commands }) => commands)).toEqual([]);
    }
    expect(shapes(verdict, actors)).toEqual(blocked(['a'], waiters));
    const { kind, pid } = finding.remedies[0].action;
    expect(`${kind} ${letterOf(actors, pid)}`).toBe(first === 'unmarked' ? 'terminate a' : first);
    const freed = await freedBy(stage, finding.remedies[0], Object.values(actors));
    const { frees, mayFree } = finding.remedies[0];
    expect(freed.length).toBeGreaterThanOrEqual(Math.max(1, frees));
    expect(freed.length).toBeLessThanOrEqual(frees + mayFree);
  });
}
