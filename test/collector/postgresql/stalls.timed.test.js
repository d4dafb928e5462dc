/** Stalls in which nobody waits for a lock. */
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, test } from 'vitest';
import { judgeLooks } from '../../../dist/samples/capture.js';
import { freePort } from '../../../dist/samples/scratch-directory.js';
import { keepBusy } from '../../../dist/samples/postgres-load.js';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { answerOf, versionOf } from '../../support/advice.js';
import { waitgraph } from '../../support/cli.js';
import { temporaryFile } from '../../support/recordings.js';
import { reportOn } from '../../support/reports.js';
import { usePostgres } from '../../support/servers.js';
import { expectAlert, scrape, startWatch } from '../../support/watching.js';

const world = usePostgres({ wal_level: 'logical', wal_retrieve_retry_interval: '1s' });
beforeEach(() => createTable(world.stage));

const kindsOf = (items) => items.map(({ kind }) => kind);

describe('held-back vacuum', () => {
  /** Each transaction takes a job and leaves another. A backend hands its counts in as it ends. */
  async function churn(stage, transactions = 30_000) {
    await stage.admin.query('create table if not exists jobs (id int primary key)');
    const { client } = await stage.session(
      'worker',
      'set synchronous_commit = off',
      `do $$ begin for n in 1..${transactions} loop
      insert into jobs values (n); delete from jobs where id = n; commit; end loop; end $$`,
    );
    await client.end();
    await stage.until(`select where pg_stat_get_dead_tuples('jobs'::regclass) >= ${transactions}`);
  }
  const heldBack = async (servers, options) =>
    (await answerOf(servers, { stuckAfter: 500, ...options })).notices.filter(
      ({ kind }) => kind === 'held-back-vacuum',
    );
  const PILE = /Table public\.jobs in database \w+ piles up dead rows: 30,000, to 0 live/;

  test("names a standby's feedback, and the session there if it is watched too", async () => {
    const { stage } = world;
    const standby = await stage.otherServer('standby', {
      hot_standby_feedback: 'on',
      wal_receiver_status_interval: 1,
    });
    const a = await standby.session('report', 'begin isolation level repeatable read', 'select 1');
    await stage.until('select from pg_stat_replication where backend_xmin is not null');
    await churn(stage);
    const [alone] = await heldBack(stage.server.uri(), { stuckAfter: undefined });
    expect(alone.summary).toMatch(
      /^The feedback of a standby \(standby, .*\) has held back vacuum for .*30,0\d\d transactions/,
    );
    expect(alone.summary).toMatch(PILE);
    const { notices, looks } = await answerOf(stage.uris, { stuckAfter: 500 });
    const READER = new RegExp(`^pid ${a.pid} \\(report\\) on standby .* for \\d+m?s and`);
    expect(notices.find(({ kind }) => kind === 'held-back-vacuum').summary).toMatch(READER);
    const isNamedWith = (standbyId) => {
      for (const { instances } of looks)
        for (const one of instances) one.systemId = one.isStandby ? standbyId : '1';
      return judgeLooks(looks, 500).notices.some(({ summary }) => READER.test(summary));
    };
    expect(['1', undefined, '2'].map(isNamedWith)).toEqual([true, true, false]);

    await a.run('commit');
    await stage.until('select from pg_stat_replication where age(backend_xmin) < 100');
    expect(await heldBack(stage.uris)).toEqual([]);
  });

  test.for([
    [
      'a transaction',
      ['begin isolation level repeatable read', 'select 1'],
      /^pid \d+ \(report\) has held back vacuum for \d+m?s and 30,0/,
    ],
    [
      'a prepared one',
      ['begin', 'update t set v = 1', "prepare transaction 'order-7'"],
      /^Prepared transaction 'order-7' has held back/,
    ],
  ])('names %s', async ([, statements, who]) => {
    await world.stage.session('report', ...statements);
    await churn(world.stage);
    const watcher = await expectAlert(
      world.stage.uri,
      'WaitgraphVacuumIsHeldBack',
      /^waitgraph_notices{.*waitgraph_notice_kind="held-back-vacuum".*} 1$/m,
    );
    expect(watcher.events()).toEqual([]);
    const [{ summary }] = await heldBack(world.stage.uri);
    expect([summary, summary]).toEqual([expect.stringMatching(who), expect.stringMatching(PILE)]);
  });

  test('names the slot of a standby that has gone, and its advice lets vacuum go on', async () => {
    const { stage } = world;
    await stage.admin.query("select pg_create_physical_replication_slot('old', true)");
    const standby = await stage.otherServer('standby', {
      hot_standby_feedback: 'on',
      primary_slot_name: 'old',
    });
    await stage.until('select from pg_replication_slots where xmin is not null');
    await standby.server.shutDown();
    await churn(stage);
    const [{ summary, advice }] = await heldBack(stage.uri);
    expect(summary).toMatch(/^The unused replication slot old has held back vacuum/);
    await stage.admin.query(/SELECT.*;/.exec(advice)[0]);
    await stage.admin.query('vacuum jobs');
    expect((await stage.admin.query("select pg_relation_size('jobs')::int as size")).rows).toEqual([
      { size: 0 },
    ]);
  });

  test('needs a vacuum that has left the rows, if few transactions have gone by', async () => {
    const { stage } = world;
    await (
      await stage.session(
        'loader',
        'create table jobs as select generate_series(1, 30000) id',
        'delete from jobs where id <= 15000',
      )
    ).client.end();
    await stage.session('report', 'begin isolation level repeatable read', 'select 1');
    await (await stage.session('purge', 'delete from jobs')).client.end();
    await sleep(1100);
    expect(await heldBack(stage.uri)).toEqual([]);
    await stage.admin.query('vacuum jobs');
    await stage.until("select where pg_stat_get_vacuum_count('jobs'::regclass) > 0");
    expect(await heldBack(stage.uri)).toMatchObject([
      { summary: expect.stringContaining('dead rows: 15,000') },
    ]);
  });

  test('says nothing of a report that runs, a holder in another database, or a pile that is small', async () => {
    const { stage, server } = world;
    const other = await server.connect();
    await other.query('begin isolation level repeatable read; select 1');
    const a = (await stage.actor('report')).start('select pg_sleep(600) from t');
    await churn(stage);
    expect(await heldBack(stage.uri, { stuckAfter: undefined })).toEqual([]);
    await stage.admin.query('select pg_terminate_backend($1)', [a.pid]);
    expect(await heldBack(stage.uri)).toEqual([]);
    await other.end();
    await stage.admin.query('drop table jobs');
    await stage.session('report', 'begin isolation level repeatable read', 'select 1');
    await churn(stage, 6000);
    expect(await heldBack(stage.uri)).toEqual([]);
  });
});

describe('work that fails and starts again', () => {
  async function subscriber(options = '', settings = {}) {
    const { stage } = world;
    const other = await stage.otherServer('primary', settings);
    await createTable(other);
    await stage.admin.query('create publication p for table t');
    await other.admin.query(
      `create subscription s_${stage.database} connection '${stage.uri}' publication p ${options}`,
    );
    return other;
  }

  test('a subscription with a row in conflict fails until that row is removed', async () => {
    const { stage } = world;
    const other = await subscriber('with (copy_data = false)');
    await other.until('select from pg_stat_subscription where received_lsn is not null');
    expect((await answerOf(stage.uris)).status).toBe('ok');
    const [path, port] = [temporaryFile(), await freePort()];
    const watcher = await startWatch([...stage.uris, '-o', path, '--metrics', port]);
    await other.admin.query('insert into t values (2000, 0)');
    await stage.admin.query('insert into t values (2000, 1)');
    await expect.poll(watcher.story).toEqual(['opened failing']);
    expect(await scrape(port)).toMatch(/waitgraph_status="failing".*} 1/);

    const [{ finding, status }, gate] = await Promise.all([
      answerOf(stage.uris),
      waitgraph(['snapshot', other.uri, '--fail-on', 'stuck']),
    ]);
    expect([status, finding.stuck, gate.status]).toEqual(['failing', true, 3]);
    expect(finding.summary).toMatch(
      /^Subscription s_\w+ has failed to apply changes .* It is \d+ (bytes|kB) of WAL behind/,
    );
    if ((await versionOf(other)) >= 150000) expect(finding.summary).toMatch(/counted \d+ errors/);
    expect(finding.remedy).toContain(`error in the log of 127.0.0.1:${other.server.port}`);

    await other.admin.query('delete from t where id = 2000');
    await expect.poll(watcher.story, { timeout: 30_000 }).toEqual(['opened failing', 'resolved failing']);
    await watcher.stop();
    expect((await reportOn(path)).incidents).toMatchObject([{ kind: 'failing', id: watcher.events()[0].id }]);
  });

  test('so does one whose first copy fails, but not one that is disabled', async (context) => {
    context.skip((await versionOf(world.stage)) < 150000, 'the count of errors came with PostgreSQL 15');
    const other = await subscriber('', { wal_retrieve_retry_interval: '1s' });
    await other.until('select from pg_stat_subscription_stats where sync_error_count > 0');
    expect((await answerOf(other.uri)).finding.summary).toMatch(/has failed to copy table public\.t/);
    await other.admin.query(`alter subscription s_${other.database} disable`);
    expect((await answerOf(other.uri)).status).toBe('ok');
  });

  test('an archiver fails on a file, with or without a backup that waits for it', async () => {
    const stage = await world.stage.otherServer('primary', { archive_mode: 'on', archive_command: 'false' });
    await stage.admin.query('select pg_switch_wal()');
    await stage.until('select from pg_stat_archiver where failed_count > 2');
    const fails = /rchiver( \d+)? has failed to archive 0000000100\w{14} for at least \d+m?s/;
    expect(await answerOf(stage.uri, { stuckAfter: 500 })).toMatchObject({
      status: 'failing',
      findings: [{ stuck: true, blocked: [], summary: expect.stringMatching(fails) }],
    });

    const [start, stop] =
      (await versionOf(stage)) < 150000
        ? ["pg_start_backup('b', true, false)", 'pg_stop_backup(false)']
        : ["pg_backup_start('b', true)", 'pg_backup_stop()'];
    const a = (await stage.session('backup', `select ${start}`)).start(`select ${stop}`);
    await stage.untilWaiting('BackupWaitWalArchive');
    expect((await answerOf(stage.uri)).findings).toMatchObject([
      {
        kind: 'failing',
        blocked: { length: 1 },
        summary: expect.stringMatching(fails),
        remedy: expect.stringContaining('waiting will not help'),
      },
    ]);

    await stage.admin.query("alter system set archive_command = 'true'");
    await stage.admin.query('select pg_reload_conf()');
    expect(await a.outcome).toBeNull();
    expect((await answerOf(stage.uri)).status).toBe('ok');
  });

  test('an archiver whose command is not found exits, and is not counted', async (context) => {
    context.skip((await versionOf(world.stage)) < 140000, 'the archiver is listed since PostgreSQL 14');
    const stage = await world.stage.otherServer('primary', {
      archive_mode: 'on',
      archive_command: 'no-such-archiver %p',
    });
    await stage.admin.query('select pg_switch_wal()');
    await stage.until(
      "select where not exists (select from pg_stat_activity where backend_type = 'archiver')",
    );
    expect((await answerOf(stage.uri)).finding.summary).toMatch(
      /^The archiver has exited, and has archived nothing/,
    );
  });

  test('a standby fails while it cannot get its WAL, but not while its replay is paused', async () => {
    const { stage } = world;
    const standby = await stage.otherServer('standby', { primary_slot_name: 'missing' });
    expect((await answerOf(standby.uri)).finding).toMatchObject({
      kind: 'failing',
      summary: expect.stringMatching(/^Standby \S+ has failed to get WAL/),
    });
    await expectAlert(standby.uri, 'WaitgraphBackgroundWorkFails', /^waitgraph_incidents{.*"failing".*} 1$/m);
    await stage.admin.query("select pg_create_physical_replication_slot('missing')");
    await standby.until("select from pg_stat_wal_receiver where status = 'streaming'");
    await standby.admin.query('select pg_wal_replay_pause()');
    await stage.admin.query('update t set v = 1');
    expect((await answerOf(standby.uri)).findings).toEqual([]);
  });
});

describe('a retry storm', () => {
  const FLAKY = `create function flaky(secret text) returns void language plpgsql as
    $$ begin perform from t where id = 1; raise exception 'try again' using errcode = '40001'; end $$`;
  const CALL = "select flaky('s3cr3t')";
  const ignore = () => undefined;

  test.for([
    ['by itself', (actor) => actor.run(CALL).catch(ignore)],
    [
      'in a transaction',
      (actor) => actor.run('begin', CALL).catch(() => sleep(2).then(() => actor.run('rollback'))),
    ],
  ])('of a statement that fails %s is named with its rate and application', async ([, attempt], context) => {
    const { stage } = world;
    context.skip((await versionOf(stage)) < 150000, 'a snapshot has the counters since PostgreSQL 15');
    await stage.admin.query(FLAKY);
    let tries = 0;
    await keepBusy(stage, 4, 'billing', async (actor) => {
      await (++tries % 100 === 0 ? actor.run('select 1') : attempt(actor));
      await sleep(3);
    });
    await keepBusy(stage, 4, 'web', (actor) => actor.run('select 2').then(() => sleep(400)));
    await sleep(1500);
    const [before, started] = [tries, performance.now()];
    const { status, notices } = await answerOf(stage.uri);
    const rate = (1000 * (tries - before)) / (performance.now() - started);
    expect([status, kindsOf(notices)]).toEqual(['notice', ['retry-storm']]);
    const [, shown] =
      /^About ([\d,]+) transactions a second roll back .* billing (running|failing in): select flaky\(\?\)$/.exec(
        notices[0].summary,
      );
    expect(Math.abs(Math.log2(shown.replace(',', '') / rate))).toBeLessThan(1);
  });

  test('that reads no table, so that the server does not count it, is named from the looks alone', async () => {
    const { stage } = world;
    await stage.admin.query(FLAKY.replace('perform from t where id = 1;', ''));
    await keepBusy(stage, 4, 'billing', (actor) =>
      actor.run('begin', CALL).catch(() => sleep(2).then(() => actor.run('rollback'))),
    );
    await expectAlert(
      stage.uri,
      'WaitgraphRetryStorm',
      /^waitgraph_notices{.*waitgraph_notice_kind="retry-storm".*} 1$/m,
    );
    expect((await answerOf(stage.uri)).notices).toMatchObject([
      { kind: 'retry-storm', summary: expect.stringContaining('billing failing in: select flaky(?)') },
    ]);
  });

  test('is not a program that ends its reads with a rollback, or a loader that passes over bad rows', async () => {
    const { stage } = world;
    await keepBusy(stage, 4, 'orm', (actor) =>
      actor.run('begin', 'select from t where id = 1', 'rollback').then(() => sleep(3)),
    );
    let isOpen = false;
    await keepBusy(stage, 1, 'loader', async (actor) => {
      await actor
        .run(...(isOpen ? ['rollback to s'] : ['begin', 'savepoint s']), 'insert into t values (1, 0)')
        .catch(ignore);
      isOpen = await sleep(2, true);
    });
    await sleep(1500);
    expect((await answerOf(stage.uri)).status).toBe('ok');
  });
});

test('a pool that its application has leaked is OK, and says that the server has heard nothing', async () => {
  const { stage } = world;
  for (let connection = 0; connection < 5; connection++) await stage.session('shop', 'select 1');
  await sleep(1000);
  expect(await answerOf(stage.uri, { stuckAfter: 1000 })).toMatchObject({
    status: 'ok',
    headline: expect.stringMatching(
      /^Nothing is stuck\. No statement has reached the server for \ds, .* may be in the client\.$/,
    ),
  });
  await keepBusy(stage, 1, 'exporter', (actor) => actor.run('select 1').then(() => sleep(100)));
  expect((await answerOf(stage.uri, { stuckAfter: 1000 })).headline).toContain(
    'on the 5 connections of shop',
  );
});

test('long work that blocks nobody reads calmly, unless something else is amiss', async () => {
  const { stage } = world;
  (await stage.actor('report')).start('select pg_sleep(600)');
  expect(await answerOf(stage.uri, { stuckAfter: 100 })).toMatchObject({
    status: 'notice',
    headline: expect.stringMatching(/^Nothing is blocked\. pid \d+ \(report\) has run/),
  });
  await stage.session('forgotten', 'begin', 'table t');
  expect((await answerOf(stage.uri, { stuckAfter: 100 })).headline).toMatch(/^pid \d+ \(forgotten\) is idle/);
});
