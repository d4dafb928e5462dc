import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { findMariadb, ScratchMariadb } from '../../dist/samples/scratch-mariadb.js';
import { MariadbStage } from '../../dist/samples/mariadb-stage.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';
import { play, quickSnapshot, SET_UPS } from '../support/mariadb.js';
import { skipUnless } from '../support/servers.js';

skipUnless(findMariadb(), 'no MariaDB server is installed');

async function serverWith(settings) {
  const server = new ScratchMariadb(findMariadb(), settings);
  onTestFinished(() => server.remove());
  await server.start();
  return server;
}

const shutDown = ({ process }) => (process.kill(), once(process, 'exit'));

function certificateFor(name) {
  const directory = temporaryDirectory();
  const [cert, key] = ['cert.pem', 'key.pem'].map((file) => join(directory, file));
  const names = ['-subj', '/CN=scratch', '-addext', `subjectAltName=${name}`];
  execFileSync(
    'openssl',
    ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', '-keyout', key, '-out', cert, ...names],
    { stdio: 'ignore' },
  );
  for (const path of [directory, key]) chmodSync(path, 0o755);
  return { 'ssl-cert': cert, 'ssl-key': key };
}

const headlineOf = async (server, parameters = '') =>
  (await quickSnapshot(`${server.uri()}?${parameters}`)).headline;

test('TLS is used where the server has it, and its certificate is checked as the options ask', async () => {
  const [own, misnamed] = [certificateFor('IP:127.0.0.1'), certificateFor('DNS:localhost')];
  const [server, other] = [await serverWith(own), await serverWith(misnamed)];
  const admin = await server.connect();
  await admin.query('SET GLOBAL require_secure_transport = ON');
  await admin.end();
  const verifying = (files) => `ssl-ca=${files['ssl-cert']}&ssl-verify-server-cert`;
  expect(await headlineOf(server)).toMatch(/^Nothing is stuck/);
  expect(await headlineOf(server, verifying(own))).toMatch(/^Nothing is stuck/);
  expect(await headlineOf(server, 'skip-ssl')).toMatch(/cannot be read/);
  expect(await headlineOf(server, verifying(misnamed))).toMatch(/self.signed/);
  expect(await headlineOf(other, verifying(misnamed))).toMatch(/does not match/);
});

test('a server with no TLS is refused if the options need it, and otherwise counts no failed connection', async () => {
  const server = await serverWith({ ssl: 0 });
  const admin = await server.connect();
  const aborted = async () => (await admin.query("SHOW GLOBAL STATUS LIKE 'Aborted_c%'"))[0];
  const before = await aborted();
  expect(await headlineOf(server)).toMatch(/^Nothing is stuck/);
  expect(await aborted()).toEqual(before);
  expect(await headlineOf(server, 'ssl-verify-server-cert')).toMatch(/has no TLS/);
  await admin.end();
});

test("the client's own certificate is shown to a server that asks for one", async () => {
  const [own, client] = [certificateFor('IP:127.0.0.1'), certificateFor('DNS:monitor')];
  const server = await serverWith({ ...own, 'ssl-ca': client['ssl-cert'] });
  const admin = await server.connect();
  await admin.query("CREATE USER known@'127.0.0.1' REQUIRE X509; GRANT PROCESS ON *.* TO known@'127.0.0.1'");
  await admin.end();
  const uri = `mariadb://known@127.0.0.1:${server.port}`;
  expect((await quickSnapshot(uri)).headline).toMatch(/Access denied/);
  expect((await quickSnapshot(`${uri}?${new URLSearchParams(client)}`)).headline).toMatch(
    /^Nothing is stuck/,
  );
});

test("the client's variables name the server and the password", async () => {
  const server = await serverWith({});
  const env = { HOME: temporaryDirectory(), MYSQL_PWD: server.password };
  for (const place of [
    { MYSQL_HOST: '127.0.0.1', MYSQL_TCP_PORT: String(server.port) },
    { MYSQL_UNIX_PORT: server.socket },
  ])
    expect((await waitgraph(['snapshot', 'mariadb://root@'], { ...env, ...place })).stdout).toContain(
      'Nothing is stuck',
    );
});

async function stageAlter(server) {
  const stage = await MariadbStage.open(server, 'shop');
  await stage.admin.query('CREATE TABLE t (id int)');
  return { stage, ...(await play(stage, ['a BEGIN', 'a SELECT * FROM t', 'b ALTER TABLE t ADD note int'])) };
}

test('a server a second away is not called frozen, and one that never greets is given up in time', async () => {
  const server = await serverWith({});
  const { a } = await stageAlter(server);
  let delayMillis = 1000;
  const relay = createServer((near) => {
    const far = connect(server.port, '127.0.0.1').on('error', () => undefined);
    near.on('error', () => undefined).pipe(far);
    far.on('data', (bytes) => setTimeout(() => near.write(bytes), delayMillis).unref());
  }).listen(0, '127.0.0.1');
  onTestFinished(() => void relay.close());
  await once(relay, 'listening');
  const uri = server.uri().replace(`:${server.port}/`, `:${relay.address().port}/`);
  expect((await quickSnapshot(uri)).headline).toMatch(`Connection ${a.pid} is idle`);
  delayMillis = 600_000;
  expect((await quickSnapshot(`${uri}?connect-timeout=1`)).headline).toMatch('no connection within 1 s');
});

test('each right shows what doctor says it does, and a missing one is never tried', async () => {
  const server = await serverWith(SET_UPS['the instrument']);
  const { stage, a, b } = await stageAlter(server);
  const account = '`monitor`@`127.0.0.1`';
  await stage.admin.query(`CREATE USER ${account}; GRANT PROCESS ON *.* TO ${account}`);
  const uri = `mariadb://monitor@127.0.0.1:${server.port}`;
  const terminate = () =>
    withMonitor([uri], {}, async (monitor) =>
      monitor.signal((await monitor.snapshot()).findings[0].roots[0], 'terminate'),
    );
  const denials = () => stage.rows("SHOW GLOBAL STATUS LIKE 'Access_denied_errors'");
  const before = await denials();
  expect((await quickSnapshot(uri)).headline).toMatch(/\(inferred\)/);
  const [, grant] = /no +other users' sessions: (.*)/.exec((await waitgraph(['doctor', uri])).stdout);
  expect(await denials()).toEqual(before);
  await expect(terminate()).rejects.toThrow(/not owner/);

  await stage.admin.query(`${grant}; GRANT SELECT ON performance_schema.* TO ${account}`);
  expect((await quickSnapshot(uri)).headline).toMatch(new RegExp(`^Connection ${a.pid} .*shop.t\\.$`));
  expect((await waitgraph(['doctor', uri])).stdout).toMatch(/yes +other users' sessions/);
  expect(await terminate()).toBe(true);
  expect(await b.outcome).toBeNull();
});

test('a server that says it is MySQL is not read', async () => {
  const server = await serverWith({});
  await shutDown(server);
  await server.resume({ version: '8.0.36' });
  expect(await headlineOf(server)).toMatch(/this is MySQL 8\.0\.36, not MariaDB/);
});

test('a quick restart is not taken for another server', async () => {
  const server = await serverWith({});
  await withMonitor([server.uri()], {}, async (monitor) => {
    await sleep(2010 - (Date.now() % 1000));
    await monitor.next();
    await shutDown(server);
    await server.resume();
    expect((await monitor.next()).serverChanges).toMatchObject([{ kind: 'restarted' }]);
  });
});
