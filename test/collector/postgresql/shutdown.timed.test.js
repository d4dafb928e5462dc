import { execFileSync } from 'node:child_process';
import { appendFileSync, chownSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { explainPid } from '../../../dist/collector/verdict/why.js';
import { beginShutdown, HUNG_SHUTDOWN } from '../../../dist/samples/programs.js';
import { findPostgres, ScratchPostgres } from '../../../dist/samples/scratch-postgres.js';
import { Stage } from '../../../dist/samples/stage.js';
import { versionOf } from '../../support/advice.js';
import { waitgraph } from '../../support/cli.js';
import { firstCommand, foundOn, kindsOf, makeFifo } from '../../support/programs.js';
import { apply, childrenOf, skipUnless, snapshot, useFreezer, watch } from '../../support/servers.js';

skipUnless(findPostgres(), 'no PostgreSQL server is installed');
const freeze = useFreezer();

async function ownServer(settings) {
  const server = new ScratchPostgres(findPostgres(), settings);
  onTestFinished(() => server.remove());
  await server.start();
  return Stage.open(server, 'shop');
}

const child = ({ postmaster }, title) => childrenOf(postmaster.pid).find((one) => one.title.includes(title));
const expectDown = ({ postmaster }) =>
  expect.poll(() => postmaster.exitCode, { timeout: 30_000 }).not.toBeNull();

/** With no connection, every command must be for a shell. */
async function cure(stage, remedy) {
  expect(remedy.commands.map(({ shell }) => shell)).not.toContain(false);
  await apply(stage, remedy);
}

test('a fast shutdown waits for a walsender, and that for a consumer that never confirms', async () => {
  const stage = await ownServer();
  await HUNG_SHUTDOWN.stage(stage);
  const verdict = await foundOn(
    stage.uri,
    new RegExp(
      `^The shutdown of .* waits for walsender \\d+, and that for the client .*pid ${process.pid}.* has not confirmed`,
    ),
  );
  expect(explainPid(verdict, stage.server.postmaster.pid)[0].chain).toHaveLength(2);
  const { status, stdout } = await waitgraph([
    'snapshot',
    stage.uri,
    '--fail-on',
    'stuck',
    '--stuck-after',
    '0s',
  ]);
  expect(status).toBe(3);
  expect(stdout).not.toContain('host and port');
  await cure(stage, verdict.findings[0].remedies[0]);
  await expectDown(stage.server);
});

test('a smart shutdown waits for sessions, but not for a waitgraph that was watching', async () => {
  const stage = await ownServer();
  const a = await stage.session('a', 'begin');
  await stage.admin.end();
  const verdict = await watch(stage.uri, async (monitor) => {
    await monitor.next();
    await beginShutdown(stage.server, 'smart');
    await expect
      .poll(async () => (await monitor.next()).findings[0]?.roots.map(({ backend }) => backend.pid), {
        interval: 250,
        timeout: 20_000,
      })
      .toEqual([a.pid]);
    return monitor.latest;
  });
  expect(verdict.headline).toMatch(/^The smart shutdown .* which is idle in a transaction/);
  expect(verdict.findings[0].remedies).toMatchObject([{ title: 'Change to a fast shutdown' }]);
  await cure(stage, verdict.findings[0].remedies[0]);
  await expectDown(stage.server);
});

test('a fast shutdown waits for a backend on a FIFO, and then for a stopped checkpointer', async () => {
  const stage = await ownServer();
  (await stage.actor('a')).start(`copy (select 1) to '${makeFifo(stage.server, 'out')}'`);
  await foundOn(stage.uri, /FIFO/);
  freeze(child(stage.server, 'checkpointer').pid);
  await beginShutdown(stage.server, 'fast');
  await cure(
    stage,
    firstCommand(await foundOn(stage.uri, /^The shutdown .* pid \d+, and that for the FIFO/)),
  );
  await cure(
    stage,
    firstCommand(await foundOn(stage.uri, /^The shutdown .* checkpointer \d+, which is stopped/)),
  );
  await expectDown(stage.server);
});

test('a shutdown waits for the archive_command, whose end does not count as success', async () => {
  const stage = await ownServer({ archive_mode: 'on', archive_command: 'sleep 600 | cat' });
  await stage.admin.query('select pg_switch_wal()');
  await expect.poll(() => child(stage.server, 'archiving'), { timeout: 20_000 }).toBeDefined();
  await beginShutdown(stage.server, 'fast');
  const remedy = firstCommand(await foundOn(stage.uri, /^The shutdown .* archiver \d+, and that for sleep/));
  expect(kindsOf(remedy)).toEqual(['kill', 'kill', 'kill']);
  await cure(stage, remedy);
  await expectDown(stage.server);
  const marks = readdirSync(join(stage.server.directory, 'data/pg_wal/archive_status'));
  expect(marks.filter((name) => name.endsWith('.done'))).toEqual([]);
});

test('an agent sees a hung shutdown too, and the last resort ends it', async () => {
  const stage = await ownServer();
  await HUNG_SHUTDOWN.stage(stage);
  await cure(
    stage,
    (
      await foundOn(stage.uri, /walsender .* client .*pid/, { agentCommand: 'node {agent}' })
    ).findings[0].remedies.at(-1),
  );
  await expectDown(stage.server);
});

test('a start waits for the restore_command, which is not to be killed', async () => {
  const { server, uri } = await ownServer();
  await server.shutDown();
  const [data, gate] = [join(server.directory, 'data'), makeFifo(server, 'gate')];
  writeFileSync(join(data, 'recovery.signal'), '');
  appendFileSync(
    join(data, 'postgresql.conf'),
    `restore_command = 'test -p ${gate} && cat ${gate}; false'\n`,
  );
  const started = server.resume();
  const verdict = await foundOn(uri, /^The start of .* startup \d+, and that for the FIFO .*gate/);
  expect(firstCommand(verdict)).toBeUndefined();
  execFileSync('sh', ['-c', 'exec 3<>"$0"; rm "$0"', gate]);
  await started;
});

test('a standby that is not yet consistent waits for WAL', async () => {
  const { server, uri } = await ownServer({ wal_keep_size: '128MB' });
  const data = join(server.directory, 'data');
  // A base backup, without the WAL that ends it.
  const client = await server.connect();
  const isOld = (await versionOf({ admin: client })) < 150000;
  await client.query(
    isOld ? "select pg_start_backup('b', true, false)" : "select pg_backup_start('b', true)",
  );
  await client.query('select pg_switch_wal()');
  execFileSync('cp', ['-a', data, `${data}.copy`]);
  const { rows } = await client.query(
    `select labelfile from ${isOld ? 'pg_stop_backup(false)' : 'pg_backup_stop()'}`,
  );
  await server.shutDown();
  execFileSync('sh', ['-c', 'mv "$0" "$0.old" && mv "$0.copy" "$0"', data]);
  rmSync(join(data, 'postmaster.pid'));
  writeFileSync(join(data, 'backup_label'), rows[0].labelfile);
  writeFileSync(join(data, 'standby.signal'), '');
  if (server.user) chownSync(join(data, 'backup_label'), server.user.uid, server.user.gid);
  appendFileSync(
    join(data, 'postgresql.conf'),
    `restore_command = 'cp ${server.directory}/archive/%f %p'\nwal_retrieve_retry_interval = 2s\n`,
  );
  const started = server.resume();
  await foundOn(uri, /^The start of .* and that for the WAL from segment \w{24} on, which has not arrived/);
  execFileSync('ln', ['-s', `${data}.old/pg_wal`, join(server.directory, 'archive')]);
  await started;
}, 90_000);

test('a stopped walsender is the root of the commits that wait, and not its standby', async () => {
  const stage = await ownServer();
  await stage.otherServer('standby');
  await stage.configure('synchronous_standby_names', 'standby');
  await stage.until("select from pg_stat_replication where sync_state = 'sync'");
  freeze(child(stage.server, 'walsender').pid);
  const a = await stage.actor('a');
  await expect
    .poll(() => a.isBusy || !a.start('select pg_logical_emit_message(true, $$a$$, $$b$$)'))
    .toBe(true);
  await apply(stage, firstCommand(await foundOn(stage.uri, /^Walsender \d+ is stopped/)));
  expect(await a.outcome).toBeNull();
});

test.for(['archiver', 'io worker'])('a shutdown waits for a stopped %s', async (type, context) => {
  const { server } = await ownServer({ archive_mode: 'on', archive_command: 'true' });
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
  const { server, admin } = await ownServer({ archive_mode: 'on', archive_command: 'sleep 2' });
  for (let file = 0; file < 6; file++)
    await admin.query('select pg_logical_emit_message(false, $$a$$, $$b$$), pg_switch_wal()');
  await beginShutdown(server, 'fast');
  // Until a command has followed another, nothing shows that they end.
  await sleep(4000);
  for (let run = 0; run < 2; run++)
    expect(await snapshot(server.uri())).toMatchObject({
      findings: [],
      headline: expect.stringContaining('is shutting down'),
    });
});
