import { spawn } from 'node:child_process';
import { beforeEach, describe, expect, onTestFinished, test } from 'vitest';
import { program as bpftrace } from '../../../dist/agent/probes/obstacles.js';
import { firesIn } from '../../../dist/agent/probes/one-process.js';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { pinPage } from '../../../dist/samples/postgres-unseen.js';
import { reliefText } from '../../../dist/tui/rows/advice-rows.js';
import { blocked } from '../../support/answers.js';
import { isStopped, OBSTACLE } from '../../support/probes.js';
import { apply, settled, shapes, snapshot, useFreezer, usePostgres } from '../../support/servers.js';

const world = usePostgres({ wal_level: 'logical' });
const freeze = useFreezer();
const UPDATE = 'update t set v = v + 1 where id = 1';

beforeEach(() => createTable(world.stage));

async function makeSynchronous(name) {
  await world.stage.configure('synchronous_standby_names', name);
  await world.stage.until("select from pg_stat_replication where sync_state = 'sync'");
  // A checkpoint proves that the checkpointer, which tells commits to wait, has read the setting.
  await world.stage.admin.query('checkpoint');
}

describe('a physical standby', () => {
  let standby;
  beforeEach(async () => {
    standby = await world.stage.otherServer('standby', { max_standby_streaming_delay: -1 });
  });

  test.for([
    ['a lock', () => standby.session('a', 'begin', 'table t'), ['truncate t'], 'Lock'],
    [
      'a snapshot',
      () => standby.session('a', 'begin isolation level repeatable read', 'table t'),
      [UPDATE, 'vacuum t'],
      'RecoveryConflictSnapshot',
    ],
  ])('replay waits for %s, and a commit on the primary for replay', async ([, hold, statements, event]) => {
    const a = await hold();
    await standby.session('bystander', 'begin', 'select 1');
    await world.stage.session('writer', ...statements, 'create table flush()');
    await standby.untilWaiting(event);
    const verdict = await snapshot(standby.uri);
    expect(shapes(verdict, { a })).toEqual(blocked(['a'], ['startup']));
    expect(verdict.findings[0].engineResponse).toContain('max_standby_streaming_delay is -1');
    expect(reliefText(verdict.findings[0].remedies[0])).toBe('frees 1 waiter');

    await makeSynchronous('standby');
    const b = (await world.stage.session('b', 'set synchronous_commit = remote_apply')).start(
      'insert into t values (0, 0)',
    );
    await world.stage.untilWaiting('SyncRep');
    expect(shapes(await snapshot(world.stage.uri), { b })).toEqual(blocked(['standby'], ['b']));
    expect(shapes(await snapshot(world.stage.uris), { a, b })).toEqual(
      blocked(['a'], ['b', 'standby', 'startup']),
    );
    await apply(standby, verdict.findings[0].remedies[0]);
    expect(await b.outcome).toBeNull();
  });

  test('a paused replay is why a commit waits', async () => {
    await makeSynchronous('standby');
    await standby.admin.query('select pg_wal_replay_pause()');
    const a = (await world.stage.session('a', 'set synchronous_commit = remote_apply')).start(UPDATE);
    await standby.untilWaiting('RecoveryPause');
    const verdict = await settled(world.stage.uris, 'blocked');
    expect(shapes(verdict, { a })).toEqual(blocked(['unknown'], ['a', 'standby', 'startup']));
    expect(verdict.findings[0].remedies[0].title).toContain('pg_wal_replay_resume()');
  });

  test('replay waits for a pinned page', async () => {
    await world.stage.session(
      'writer',
      'truncate t',
      'insert into t values (1, 0)',
      'begin',
      'insert into t values (2, 0)',
      'rollback',
      'create table flush()',
    );
    await standby.until("select from pg_class where relname = 'flush'");
    const a = await pinPage(standby, 'a');
    await world.stage.session('writer', 'vacuum t', 'drop table flush');
    await standby.untilWaiting('BufferPin');
    expect(shapes(await snapshot(standby.uri), { a })).toEqual(blocked(['a'], ['startup']));
  });

  test('a commit waits for its stopped WAL receiver', async () => {
    await makeSynchronous('standby');
    const { rows } = await standby.admin.query('select pid from pg_stat_wal_receiver');
    freeze(rows[0].pid);
    const a = (await world.stage.actor('a')).start(UPDATE);
    await world.stage.untilWaiting('SyncRep');
    expect((await snapshot(world.stage.uri)).findings[0].summary).toMatch(
      /^The synchronous standby \(standby, .* is connected but not confirming/,
    );
    await expectReceiverAsRoot(a);
  });

  test("and for one that stopped with the control file's lock, as it installed a WAL file", async ({
    skip,
  }) => {
    skip(Boolean(OBSTACLE), OBSTACLE);
    await makeSynchronous('standby');
    await world.stage.admin.query(UPDATE);
    const [{ pid }] = (await standby.admin.query('select pid from pg_stat_wal_receiver')).rows;
    const program = `uprobe:/proc/${pid}/exe:durable_rename* { if (${firesIn(pid)}) { signal("SIGSTOP"); exit(); } }`;
    const probe = spawn(bpftrace(), ['--unsafe', '-e', program], { stdio: 'ignore' });
    onTestFinished(() => probe.kill());
    const stopsAtNextFile = async () => {
      await world.stage.admin.query("select pg_logical_emit_message(false, '', ''), pg_switch_wal()");
      return isStopped(pid);
    };
    await expect.poll(stopsAtNextFile, { interval: 500 }).toBe(true);
    freeze(pid);
    const a = (await world.stage.actor('a')).start(UPDATE);
    await world.stage.untilWaiting('SyncRep');
    await expectReceiverAsRoot(a);
  });

  test('and for one on a standby that cannot be read with SQL', async () => {
    await makeSynchronous('standby');
    const { rows } = await standby.admin.query('select pid from pg_stat_wal_receiver');
    freeze(rows[0].pid);
    const a = (await world.stage.actor('a')).start(UPDATE);
    await world.stage.untilWaiting('SyncRep');
    const unreadable = Object.assign(new URL(standby.uri), { pathname: '/absent' }).href;
    await expectReceiverAsRoot(a, [world.stage.uri, unreadable], ['sql', 'titles']);
  });

  async function expectReceiverAsRoot(a, uris = world.stage.uris, sources = ['sql', 'sql']) {
    const verdict = await snapshot(uris);
    expect(verdict.instances.map(({ source }) => source)).toEqual(sources);
    expect(shapes(verdict, { a })).toEqual(blocked(['walreceiver'], ['a', 'standby']));
    await apply(world.stage, verdict.findings[0].remedies[0]);
    expect(await a.outcome).toBeNull();
  }
});

test("a commit waits for a synchronous subscriber's apply worker, and that for a lock", async () => {
  const subscriber = await world.stage.otherServer('primary');
  await createTable(subscriber);
  await world.stage.admin.query('create publication p for table t');
  await subscriber.admin.query(
    `create subscription s connection '${world.stage.uri}' publication p with (copy_data = false)`,
  );
  await makeSynchronous('s');
  const a = await subscriber.session('a', 'begin', 'lock table t');
  const b = (await world.stage.actor('b')).start(UPDATE);
  await subscriber.untilWaiting('Lock');
  expect(shapes(await settled(world.stage.uris, 'blocked'), { a, b })).toEqual(
    blocked(['a'], ['b', 'logical replication worker', 'standby']),
  );
});

test('a backup waits for the archiver, and that for its command', async () => {
  const stage = await world.stage.otherServer('primary', {
    archive_mode: 'on',
    archive_command: 'sleep 600',
  });
  const { engine } = (await snapshot(stage.uri)).instances[0];
  const [start, stop] =
    engine.versionNumber < 150000
      ? ["pg_start_backup('b', true, false)", 'pg_stop_backup(false)']
      : ["pg_backup_start('b', true)", 'pg_backup_stop()'];
  const a = (await stage.session('a', `select ${start}`)).start(`select ${stop}`);
  await stage.untilWaiting('BackupWaitWalArchive');
  const verdict = await settled(stage.uri, 'blocked');
  // The archiver shows since PostgreSQL 14.
  const expected =
    engine.versionNumber < 140000
      ? blocked(['unknown'], ['a'])
      : [{ kind: 'blocked', roots: ['program'], blocked: expect.arrayContaining(['a', 'archiver']) }];
  expect(shapes(verdict, { a })).toEqual(expected);
  expect(verdict.findings[0].summary).toMatch(/archive/i);
});

test('dropping a replication slot waits for the walsender that uses it', async () => {
  const client = (program, ...args) => {
    const child = spawn(`${world.server.programs}/${program}`, args, { stdio: 'ignore' });
    world.stage.onClose(async () => child.kill('SIGKILL'));
  };
  for (const slot of ['wanted', 'other']) {
    await world.stage.admin.query(`select pg_create_logical_replication_slot('${slot}', 'test_decoding')`);
    client('pg_recvlogical', '-d', world.stage.uri, '--start', '--no-loop', '-S', slot, '-f', '-');
    await world.stage.until(`select from pg_replication_slots where slot_name = '${slot}' and active`);
  }
  const { rows } = await world.stage.admin.query(
    "select active_pid as pid from pg_replication_slots where slot_name = 'wanted'",
  );
  client('psql', '-X', `${world.stage.uri}&replication=database`, '-c', 'DROP_REPLICATION_SLOT wanted WAIT');
  await world.stage.untilWaiting('ReplicationSlotDrop');
  const verdict = await snapshot(world.stage.uri);
  const [finding] = verdict.findings;
  expect(shapes(verdict, { user: rows[0] })).toEqual(blocked(['user'], ['walsender']));
  await apply(world.stage, finding.remedies[0]);
  await world.stage.until(
    "select where not exists (select from pg_replication_slots where slot_name = 'wanted')",
  );
});
