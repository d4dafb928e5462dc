import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readlinkSync } from 'node:fs';
import { connect } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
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
