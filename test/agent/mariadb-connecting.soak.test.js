import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { findMariadb, ScratchMariadb } from '../../dist/samples/scratch-mariadb.js';
import { temporaryDirectory } from '../support/cli.js';
import { quickSnapshot } from '../support/mariadb.js';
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
