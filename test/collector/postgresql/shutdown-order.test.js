import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { beginShutdown } from '../../../dist/samples/programs.js';
import { findPostgres, ScratchPostgres } from '../../../dist/samples/scratch-postgres.js';
import { firstCommand, foundOn } from '../../support/programs.js';
import { apply, childrenOf, skipUnless, snapshot, useFreezer } from '../../support/servers.js';

skipUnless(findPostgres(), 'no PostgreSQL server is installed');
const freeze = useFreezer();

async function ownServer(settings) {
  const server = new ScratchPostgres(findPostgres(), settings);
  onTestFinished(() => server.remove());
  await server.start();
  return server;
}

test.for(['archiver', 'io worker'])('a shutdown waits for a stopped %s', async (type, context) => {
  const server = await ownServer({ archive_mode: 'on', archive_command: 'true' });
  const find = (name) => childrenOf(server.postmaster.pid).find(({ title }) => title.includes(name));
  await expect.poll(() => find('archiver')).toBeDefined();
  context.skip(!find(type), 'I/O workers came with PostgreSQL 18');
  freeze(find(type).pid);
  await beginShutdown(server, 'fast');
  const verdict = await foundOn(server.uri(), new RegExp(`^The shutdown .* ${type} \\d+, which is stopped`));
  await apply({}, firstCommand(verdict));
  await expect.poll(() => server.postmaster.exitCode).not.toBeNull();
});

test('a shutdown whose archiver works through a backlog is no finding', async () => {
  const server = await ownServer({ archive_mode: 'on', archive_command: 'sleep 2' });
  const client = await server.connect();
  for (let file = 0; file < 6; file++)
    await client.query('select pg_logical_emit_message(false, $$a$$, $$b$$), pg_switch_wal()');
  await beginShutdown(server, 'fast');
  // Until a command has followed another, nothing shows that they end.
  await sleep(4000);
  for (let run = 0; run < 2; run++)
    expect(await snapshot(server.uri())).toMatchObject({
      findings: [],
      headline: expect.stringContaining('is shutting down'),
    });
});
