import { execFileSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { hold, snapshot } from '../../dist/index.js';
import { startWaitgraph, temporaryDirectory, waitgraph } from '../support/cli.js';
import { play, quickSnapshot, useMariadb } from '../support/mariadb.js';
import { openTerminal } from '../support/terminal.js';

const world = useMariadb({ 'innodb-print-all-deadlocks': 1 });
const UPDATE = 'UPDATE orders SET total = 1 WHERE id = 1';

const client = (...args) =>
  execFileSync(
    join(dirname(world.server.programs), 'bin/mariadb'),
    ['--no-defaults', '-S', world.server.socket, '-uroot', ...args],
    {
      env: { MYSQL_PWD: world.server.password },
      encoding: 'utf8',
    },
  );

test('PROCESS is enough, with the socket and password in ~/.my.cnf, and the fix can be pasted into the client', async () => {
  const { server, stage } = world;
  await stage.admin.query(
    "CREATE USER monitor@localhost IDENTIFIED BY 'a #b\\\\c'; GRANT PROCESS ON *.* TO monitor@localhost",
  );
  const HOME = temporaryDirectory();
  writeFileSync(
    join(HOME, '.my.cnf'),
    `[mysqld]\nuser=mysql\n[client]\r\nuser = monitor # us\r\npassword="a #b\\\\c"\nsocket=${server.socket}\n`,
  );
  const { a, b } = await play(stage, ['a BEGIN', `a ${UPDATE}`, `b ${UPDATE}`]);
  const [verdict, doctor] = [
    await waitgraph(['snapshot', 'mysql://', '--format', 'json'], { HOME }),
    await waitgraph(['doctor', 'mariadb://localhost'], { HOME }),
  ];
  const [{ summary, remedies }] = JSON.parse(verdict.stdout).findings;
  expect(summary).toMatch(new RegExp(`^Connection ${a.pid} is idle in a transaction`));
  expect(doctor.stdout).toMatch(/no +the holders of metadata locks[^]*INSTALL SONAME/);
  client('-e', remedies[0].commands[0].text);
  expect(await b.outcome).toBeNull();
});

test('an account without PROCESS is told so, and a command that does not apply says that', async () => {
  await world.stage.admin.query("CREATE USER plain@'127.0.0.1'");
  const refused = await waitgraph(['snapshot', `mysql://plain@127.0.0.1:${world.server.port}`]);
  expect(refused).toMatchObject({ status: 1, stdout: expect.stringContaining('GRANT PROCESS') });
  expect(await waitgraph(['trace', world.stage.uri])).toMatchObject({
    status: 2,
    stderr: expect.stringContaining('does not apply to MariaDB'),
  });
});

test("a recording keeps the incident, and none of the literals in MariaDB's quotes and comments", async () => {
  const secrets = `UPDATE \`orders\` SET total = LENGTH("it's secret1") # secret2's\n + LENGTH('secret3') WHERE id = 1`;
  await play(world.stage, ['a BEGIN', `a ${UPDATE}`, `b ${secrets}`]);
  const file = join(temporaryDirectory(), 'night.wgr');
  expect(await waitgraph(['record', world.stage.uri, '-o', file, '--for', '1500ms'])).toMatchObject({
    status: 0,
  });
  const outputs = await Promise.all([
    waitgraph(['report', file, '--keep-literals']),
    waitgraph(['export', file, '--format', 'otlp-json', '--keep-literals']),
  ]);
  for (const { stdout } of outputs) {
    expect(stdout).toContain('UPDATE `orders` SET total = LENGTH(?)');
    expect(stdout).not.toContain('secret');
  }
});

test("the library's hold takes a table, and is named as the root", async () => {
  const { stage } = world;
  const held = await hold(stage.uri, { relation: 'orders' });
  const { b } = await play(stage, ['b SELECT * FROM orders']);
  const { findings } = await snapshot(stage.uri);
  expect(findings[0].remedies[0].action).toMatchObject({ kind: 'release', pid: await held.caught() });
  await held.release();
  expect(await b.outcome).toBeNull();
});

test('hold takes a user lock, or gives up on one that is taken', async () => {
  const { stage } = world;
  const holding = startWaitgraph(['hold', stage.uri, '--advisory', '42']);
  await expect.poll(() => holding.output.stdout).toContain("user lock '42'");
  expect(
    (await waitgraph(['hold', stage.uri, '--advisory', '42', '--lock-timeout', '100ms'])).stderr,
  ).toContain('gave up waiting');
  const { b } = await play(stage, ["b SELECT GET_LOCK('42', 600)"]);
  expect((await quickSnapshot(stage.uri)).findings).toHaveLength(1);
  holding.child.kill('SIGINT');
  await holding.ended;
  expect(await b.outcome).toBeNull();
});

test("report reads InnoDB's deadlocks from the error log, and from the status as the client prints it, and replay steps through them", async () => {
  const { server, stage } = world;
  const visit = 'UPDATE customers\nSET visits = LENGTH("secret") WHERE id = 1';
  const [a, b] = [await stage.session(), await stage.session()];
  for (let round = 0; round < 2; round++) {
    await Promise.all([a.run('BEGIN', UPDATE), b.run('BEGIN', visit)]);
    await a.block(visit);
    await b.attempt(UPDATE);
    expect((await Promise.all([a.outcome, b.outcome])).filter(Boolean)).toMatchObject([{ errno: 1213 }]);
    await Promise.all([a.run('ROLLBACK'), b.run('ROLLBACK')]);
  }
  const texts = [
    [2, readFileSync(join(server.directory, 'log'), 'utf8')],
    ...['--vertical', '--batch', '--table'].map((form) => [
      1,
      client(form, '-e', 'SHOW ENGINE INNODB STATUS'),
    ]),
  ];
  for (const [count, text] of texts) {
    const file = join(temporaryDirectory(), 'pasted.txt');
    writeFileSync(file, text);
    const { stdout } = await waitgraph(['report', file, '--format', 'json']);
    expect(stdout).not.toContain('secret');
    expect(JSON.parse(stdout).patterns).toMatchObject([
      {
        count,
        inversion: 'side 1 locks orders and then customers; side 2 locks customers and then orders.',
        prevention: expect.stringContaining('1213'),
      },
    ]);
  }
  const terminal = openTerminal(['replay', join(server.directory, 'log')]);
  await terminal.shows(/DEADLOCK .* 1 of 2/);
  terminal.press('.');
  await terminal.shows(/DEADLOCK .* 2 of 2/);
  expect(terminal.screen()).not.toContain('secret');
});
