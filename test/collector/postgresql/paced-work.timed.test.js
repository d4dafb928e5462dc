import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { judgeLooks } from '../../../dist/samples/capture.js';
import { versionOf } from '../../support/advice.js';
import { temporaryDirectory } from '../../support/cli.js';
import { childPids } from '../../support/probes.js';
import { childrenOf, useFreezer, usePostgres, withoutHost } from '../../support/servers.js';
import { startWatch } from '../../support/watching.js';

const STUCK_AFTER_MILLIS = 1000;

const world = usePostgres({ archive_mode: 'on', archive_command: 'true' });
const freeze = useFreezer();

const sql = (text) => world.stage.admin.query(text);
const isOld = async () => (await versionOf(world.stage)) < 150000;
const backupCalls = async (fast) =>
  (await isOld())
    ? [`select pg_start_backup('b', ${fast}, false)`, 'select pg_stop_backup(false)']
    : [`select pg_backup_start('b', ${fast})`, 'select pg_backup_stop()'];
const pidOf = (title) => childrenOf(world.server.postmaster.pid).find((one) => one.title.includes(title)).pid;

/** A spread checkpoint pauses for 100 ms after each of these. */
const dirtyPages = (pages) =>
  sql(`create table if not exists pages (a char(1000)); checkpoint;
    insert into pages select '' from generate_series(1, ${7 * pages})`);

async function monitorUri() {
  await sql("drop role if exists monitor; create role monitor login password 'x' in role pg_monitor");
  return world.stage.uri.replace(/\/\/.*@/, '//monitor:x@');
}

/** Looks as a role with pg_monitor. Each result has every pair of looks as a snapshot, and each verdict of a watch. */
async function observe(count, afterFirstLook) {
  const seen = await withMonitor([await monitorUri()], {}, async (monitor) => {
    const looks = [];
    while (looks.length < count) {
      if (looks.length > 0) await sleep(600);
      await monitor.next();
      if (looks.push(monitor.looks.at(-1)) === 1) await afterFirstLook?.();
    }
    return looks;
  });
  const judged = (looks) => {
    const from = (first) =>
      looks.slice(1).map((_, index) => judgeLooks(looks.slice(first(index), index + 2), STUCK_AFTER_MILLIS));
    return { snapshots: from((index) => index), watch: from(() => 0) };
  };
  return { host: judged(seen), sql: judged(seen.map(withoutHost)) };
}

async function expectNoFinding(count, waiter) {
  const { host, sql } = await observe(count);
  const verdicts = [host, sql].flatMap(({ snapshots, watch }) => [...snapshots, ...watch]);
  expect(
    verdicts.filter(({ status }) => !/^(ok|notice)$/.test(status)).map(({ headline }) => headline),
  ).toEqual([]);
  expect(waiter.isBusy).toBe(true);
}

/** The last snapshot has the finding, and the watch calls it stuck. */
function expectStuck({ snapshots, watch }, summary, status = 'stuck') {
  expect(snapshots.at(-1).headline).toMatch(summary);
  expect(watch.at(-1)).toMatchObject({ status, headline: expect.stringMatching(summary) });
}

describe('checkpoints', () => {
  async function spreadCheckpoint() {
    await dirtyPages(500);
    world.stage.onClose(() => sql('checkpoint'));
    const a = (await world.stage.actor('backup')).start((await backupCalls(false))[0]);
    await world.stage.untilWaiting('CheckpointDone');
    return a;
  }

  /** The count of pages that were read in comes late, and would pass for the work of others during the checkpoint. */
  async function untilPagesAreCounted() {
    let last;
    const isSteady = async () =>
      last === (last = (await sql('select pg_stat_get_buf_alloc() as pages')).rows[0].pages);
    await expect.poll(isSteady, { interval: 1000 }).toBe(true);
  }

  test('a backup, and a second one queued behind it, wait for a spread checkpoint that gets on', async () => {
    await spreadCheckpoint();
    const second = (await world.stage.actor('second')).start((await backupCalls(false))[0]);
    await world.stage.untilWaiting('CheckpointStart');
    await expectNoFinding(4, second);
  });

  test('one that passes over the pages of a dropped table is not called stuck', async () => {
    await spreadCheckpoint();
    const { host, sql: alone } = await observe(5, () => sql('drop table pages'));
    expect([...host.watch, ...alone.watch].flatMap(({ findings }) => findings)).toEqual([]);
  });

  test('a checkpointer that is stopped halfway is a finding', async () => {
    await spreadCheckpoint();
    freeze(pidOf('checkpointer'));
    await untilPagesAreCounted();
    const { host, sql } = await observe(5);
    expectStuck(host, /^Checkpointer \d+ is stopped/);
    expectStuck(sql, /^Checkpointer \d+ shows no progress .*\(inferred\)/);
  });

  test('so is one that is stopped before it is asked', async () => {
    await sql('checkpoint');
    await world.stage.untilWaiting('CheckpointerMain');
    freeze(pidOf('checkpointer'));
    (await world.stage.actor('a')).start('checkpoint');
    await world.stage.untilWaiting('CheckpointStart');
    const { host, sql: alone } = await observe(3);
    expectStuck(host, /^Checkpointer \d+ is stopped/);
    expectStuck(alone, /^Checkpointer \d+ has not taken up the request/);
  });
});

describe('archiving', () => {
  /** Only for a command that hangs: the archiver dies with it, and PostgreSQL 13 is slow to start another. */
  function killArchiveCommand() {
    for (const { pid, title } of childrenOf(world.server.postmaster.pid))
      if (/archiving/.test(title)) for (const child of childPids(pid)) process.kill(child);
  }

  /** The archiver has caught up before its command changes. */
  async function backUpThrough(command, files) {
    const [start, stop] = await backupCalls(true);
    const a = await world.stage.session('backup', start);
    await world.stage.until(
      "select where not exists (select from pg_ls_archive_statusdir() where name ~ 'ready')",
    );
    await world.stage.configure('archive_command', command);
    world.stage.onClose(() => sql('select pg_logical_emit_message(false, $$a$$, $$b$$), pg_switch_wal()'));
    for (let file = 0; file < files; file++)
      await sql('select pg_logical_emit_message(false, $$a$$, $$b$$), pg_switch_wal()');
    a.start(stop);
    await world.stage.untilWaiting('BackupWaitWalArchive');
    return a;
  }

  test('a backlog that drains through a slow command is no finding', async () => {
    const a = await backUpThrough('exec sleep 1.5', 4);
    await expectNoFinding(11, a);
  });

  test.for([
    ['fails', 0, 'false', /archiver( \d+)? has failed to archive \w{24}.* blocks 1 session/i, 'failing'],
    ['hangs', 5, 'exec sleep 600', /archive_command|archiver( \d+)? has not finished its file/i],
  ])('a command that %s is one', async ([does, seconds, command, summary, status]) => {
    await backUpThrough(command, 1);
    if (does === 'hangs') world.stage.onClose(killArchiveCommand);
    await world.stage.until(
      `select from pg_stat_activity where wait_event = 'BackupWaitWalArchive' and now() - query_start > '${seconds}s'`,
    );
    // Before PostgreSQL 15, the first two looks have no counters of background work.
    const { host, sql } = await observe((await isOld()) ? 5 : 3);
    expectStuck(host, summary, status);
    expectStuck(sql, summary, status);
  });
});

const slowTable = () =>
  sql(
    `create table t as select id, repeat('x', 500) as v from generate_series(1, 20000) id; delete from t where id % 2 = 0`,
  );

test('a vacuum that pauses for its cost is no finding, but those who queue behind it are blocked', async () => {
  await slowTable();
  const a = await world.stage.session('a', 'set vacuum_cost_delay = 100', 'set vacuum_cost_limit = 1');
  a.start('vacuum t');
  await world.stage.untilWaiting('VacuumDelay');
  await expectNoFinding(3, a);
  await (await world.stage.actor('b')).block('alter table t add c int');
  const { host, sql } = await observe(3);
  for (const seen of [host, sql]) expectStuck(seen, new RegExp(`^pid ${a.pid} .* blocks 1 session on table`));
});

test('watch gives no event through a backup, a dump, a restore, a vacuum, an index build and a checkpoint', async () => {
  const { stage, server } = world;
  const directory = temporaryDirectory();
  const start = (program, ...args) => {
    const child = spawn(join(server.programs, program), args, { stdio: ['ignore', 'pipe', 'inherit'] });
    onTestFinished(() => void child.kill());
    return child;
  };
  const succeeds = async (child) => expect((await once(child, 'close'))[0]).toBe(0);
  const run = (...command) => succeeds(start(...command));
  const psql = (uri, ...args) => run('psql', '-Xq', '-o', '/dev/null', '-v', 'ON_ERROR_STOP=1', uri, ...args);
  // Each job takes long through what it is given to work on, so that none needs a large table or an option.
  await sql(`create function slow(id int) returns int immutable language plpgsql
      as 'declare ends timestamptz := clock_timestamp() + interval $$10ms$$;
        begin while clock_timestamp() < ends loop end loop; return id; end';
    create table keys as select generate_series(1, 200) as id`);
  await slowTable();
  await sql(`alter database ${stage.database} set vacuum_cost_delay = 40`);
  await sql('create database copy');
  const file = join(directory, 'dump');
  async function dumpToSlowDisk() {
    const child = start('pg_dump', stage.uri);
    const ended = succeeds(child);
    for await (const chunk of child.stdout) {
      appendFileSync(file, chunk);
      await sleep(chunk.length / 2500);
    }
    await ended;
  }
  const watching = await startWatch([stage.uri, `--stuck-after=${STUCK_AFTER_MILLIS}ms`, '--interval=500ms']);
  const lasts = async (name, job) => {
    const startedAt = performance.now();
    await job();
    expect(performance.now() - startedAt, name).toBeGreaterThan(1.5 * STUCK_AFTER_MILLIS);
  };
  await dirtyPages(20);
  await lasts('backup', () => run('pg_basebackup', '-d', stage.uri, '-D', join(directory, 'base')));
  await Promise.all([
    lasts('index build', () => psql(stage.uri, '-c', 'create index on keys (slow(id))')),
    lasts('vacuum', () => psql(stage.uri, '-c', 'vacuum t')),
  ]);
  await lasts('dump', dumpToSlowDisk);
  // Only a backup asks for a checkpoint at the pace of the server's own.
  await dirtyPages(20);
  const [spread] = await backupCalls(false);
  await Promise.all([
    lasts('checkpoint', () => psql(stage.uri, '-c', spread)),
    stage
      .untilWaiting('CheckpointDone')
      .then(() => lasts('restore', () => psql(server.uri('copy'), '-f', file))),
  ]);
  expect(watching.events()).toEqual([]);
});
