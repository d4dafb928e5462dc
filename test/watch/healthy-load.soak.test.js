import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { judgeAll } from '../../dist/collector/recording/cursor.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { keepBusy } from '../../dist/samples/postgres-load.js';
import { temporaryFile } from '../support/recordings.js';
import { usePostgres } from '../support/servers.js';
import { startWatch } from '../support/watching.js';

const SECONDS = Number(process.env.HEALTHY_SECONDS ?? 45);
const world = usePostgres({
  wal_level: 'logical',
  archive_mode: 'on',
  archive_command: 'true',
  archive_timeout: 10,
  autovacuum: 'on',
  autovacuum_naptime: 5,
});

test(
  'a healthy mixed load gives no event, and no notice but of its long reports',
  { timeout: (SECONDS + 120) * 1000 },
  async () => {
    const { stage, server } = world;
    const standby = await stage.otherServer('standby', { hot_standby_feedback: 'on' });
    const subscriber = await stage.otherServer('primary');
    const JOBS = 'create table jobs (id bigserial primary key)';
    await promisify(execFile)(join(server.programs, 'pgbench'), ['-i', '-q', '-s', '5', stage.uri]);
    await stage.admin.query(`${JOBS}; create publication p for table jobs`);
    await subscriber.admin.query(JOBS);
    await subscriber.admin.query(`create subscription s connection '${stage.uri}' publication p`);
    await standby.until("select where to_regclass('jobs') is not null");

    let turn = 0;
    const report = (seconds) => (actor) =>
      actor.run(`select sum(abalance), pg_sleep(${seconds}) from pgbench_accounts`).then(() => sleep(2000));
    const actors = [
      // One transaction in twenty fails.
      await keepBusy(stage, 8, 'shop', async (actor) => {
        const id = 1 + ((++turn * 7919) % 500_000);
        const last = turn % 20 === 0 ? 'select 1 / 0' : 'insert into jobs default values';
        const isDone = await actor
          .run('begin', `update pgbench_accounts set abalance = abalance + 1 where aid = ${id}`, last)
          .catch(() => false);
        await actor.run(isDone ? 'commit' : 'rollback');
        await sleep(15);
      }),
      await keepBusy(stage, 1, 'worker', (actor) => actor.run('delete from jobs').then(() => sleep(200))),
      await keepBusy(stage, 1, 'report', report(30)),
      await keepBusy(stage, 1, 'report', report(8)),
      await keepBusy(standby, 1, 'report', report(15)),
    ].flat();

    const path = temporaryFile();
    const watcher = await startWatch([...stage.uris, '-o', path]);
    await sleep(SECONDS * 1000);
    await watcher.stop();
    expect(watcher.events()).toEqual([]);
    expect(actors.filter(({ isBusy }) => !isBusy)).toEqual([]);

    const verdicts = [...judgeAll(new Recording(path), {})].map(({ verdict }) => verdict);
    const notices = verdicts.flatMap((verdict) => verdict.notices);
    expect(notices.filter(({ kind }) => kind !== 'long-statement').map(({ summary }) => summary)).toEqual([]);
    const ofReports = verdicts.filter(({ status }) => status === 'notice').map(({ headline }) => headline);
    expect(ofReports.length).toBeGreaterThan(verdicts.length / 4);
    expect(ofReports.filter((headline) => !headline.startsWith('Nothing is blocked. '))).toEqual([]);

    const { rows } = await stage.admin
      .query(`select archived_count > 1 as archives, pg_stat_get_autovacuum_count('jobs'::regclass) > 0 as vacuums,
    (select count(*) = 2 from pg_stat_replication where state = 'streaming') as streams from pg_stat_archiver`);
    expect(rows).toEqual([{ archives: true, vacuums: true, streams: true }]);
  },
);
