import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { waitgraph } from '../support/cli.js';
import { buildLibrary, loadInternals } from '../support/internals.js';
import { childrenOf, needsPrograms, snapshot, useFreezer, usePostgres, watch } from '../support/servers.js';

needsPrograms('gcc');
const world = usePostgres();
const freeze = useFreezer();

beforeAll(async () => {
  const { server } = world;
  if (!server) return;
  await server.shutDown();
  server.configure('data', { shared_preload_libraries: buildLibrary('internals', server.directory) });
  await server.resume();
});

const proc = (pid, file) => {
  try {
    return readFileSync(`/proc/${pid}/${file}`, 'utf8');
  } catch {
    return '';
  }
};
const stuckBackends = () =>
  childrenOf(world.server.postmaster.pid).filter(({ pid }) => proc(pid, 'wchan').includes('futex'));

/** Until the returned function is called, no statement gets past the extension's hook. */
async function holdExtensionLock(hook) {
  await loadInternals(world.stage);
  await world.stage.configure('internals.locks_in_parser', hook === 'parser' ? 'on' : 'off');
  const holder = (await world.stage.actor('holder')).start('select stop_holding_extension_lock()');
  await expect.poll(() => proc(holder.pid, 'stat')).toContain(') T ');
  // This resumes it even if the test fails.
  return freeze(holder.pid);
}

test('snapshots and a watch leave one backend in all, and connect again once the lock is released', async () => {
  const release = await holdExtensionLock('parser');
  await waitgraph(['snapshot', world.stage.uri]);
  const [first] = stuckBackends();
  const reloads = setInterval(() => process.kill(first.pid, 'SIGHUP'), 700);
  onTestFinished(() => clearInterval(reloads));
  for (let run = 0; run < 2; run++) {
    const { stdout } = await waitgraph(['snapshot', world.stage.uri]);
    expect(stuckBackends()).toEqual([first]);
    expect(stdout).toContain(`an earlier connection (pid ${first.pid}) is stuck on a lock`);
  }
  clearInterval(reloads);
  await watch(world.stage.uri, async (monitor) => {
    for (let look = 0; look < 3; look++) expect((await monitor.next()).status).toBe('no-connection');
    expect(stuckBackends()).toEqual([first]);
    release();
    await expect.poll(async () => (await monitor.next()).instances[0].source).toBe('sql');
  });
});

test("a snapshot does not join a running watch's backend, and the watch opens no other", async () => {
  await watch(world.stage.uri, async (monitor) => {
    await monitor.snapshot();
    const release = await holdExtensionLock('executor');
    for (let look = 0; look < 3; look++) await monitor.next();
    expect((await waitgraph(['snapshot', world.stage.uri])).stdout).toContain('an earlier connection');
    expect(stuckBackends()).toHaveLength(1);
    release();
    await expect.poll(async () => (await monitor.next()).instances[0].source).toBe('sql');
  });
});

test("another waitgraph's brief wait for the lock refuses nobody", async () => {
  const other = await world.stage.actor('waitgraph');
  const release = await holdExtensionLock('executor');
  other.start('select 1');
  await expect.poll(stuckBackends).toHaveLength(1);
  const [verdict] = await Promise.all([
    watch(world.stage.uri, (monitor) => monitor.next()),
    sleep(200).then(release),
  ]);
  expect(verdict.instances[0].source).toBe('sql');
});

test("another waitgraph's long statement, and another program's stuck one, refuse nobody", async () => {
  await loadInternals(world.stage);
  (await world.stage.actor('waitgraph')).start('select pg_sleep(60)');
  const client = await world.server.connect({ database: world.stage.database, application_name: 'shop' });
  onTestFinished(() => void client.connection.stream.destroy());
  client.query('select lock_mutex_twice()').catch(() => undefined);
  await expect.poll(stuckBackends).toHaveLength(1);
  expect((await snapshot(world.stage.uri)).instances[0].source).toBe('sql');
});
