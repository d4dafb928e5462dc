import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlinkSync } from 'node:fs';
import { connect } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { ConnectionFinder } from '../../dist/agent/host/proc/connections.js';
import { ownersOf, SocketTables } from '../../dist/agent/host/proc/socket-ends.js';

const NEVER_ACCEPTS = `const server = net.createServer().listen(0, '127.0.0.1', () => {
  fs.writeSync(1, String(server.address().port));
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
})`;

test('a connection that has not been accepted leads to the process that listens', async () => {
  const listener = spawn(process.execPath, ['-e', NEVER_ACCEPTS]);
  onTestFinished(() => void listener.kill('SIGKILL'));
  const client = connect(Number(await once(listener.stdout, 'data')), '127.0.0.1').on('error', () => {});
  onTestFinished(() => void client.destroy());
  await once(client, 'connect');
  const link = readlinkSync(`/proc/self/fd/${client._handle.fd}`);
  const { peerLink } = await new SocketTables(process.pid, 0).outgoing(link);
  expect(ownersOf([peerLink]).get(peerLink)?.pid).toBe(listener.pid);
});

test.for([
  ['is found in the next look', 1, 2, 1],
  ['twice is not looked for again', Infinity, 2, 0],
])('a socket that the kernel leaves out %s', async ([, misses, lookUps, connections]) => {
  const listener = spawn(process.execPath, ['-e', NEVER_ACCEPTS], { stdio: ['ignore', 'pipe', 'ignore'] });
  onTestFinished(() => void listener.kill('SIGKILL'));
  await once(listener.stdout, 'data');
  const stdout = readlinkSync(`/proc/${listener.pid}/fd/1`);
  let asked = 0;
  const outgoing = async (link) =>
    link === stdout && ++asked > misses ? { near: link, far: '127.0.0.1:1' } : null;
  const backend = { pid: listener.pid, type: 'walreceiver', process: {} };
  const finder = new ConnectionFinder();
  for (let look = 0; look < 4; look++) await finder.read({ outgoing }, { backends: [backend] }, () => []);
  expect([asked, backend.process.connections.length]).toEqual([lookUps, connections]);
});
