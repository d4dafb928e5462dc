import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import {
  createBigTable,
  GO_PARALLEL,
  linkTo,
  UNSEEN_SAMPLES,
} from '../../../dist/samples/postgres-unseen.js';
import { report } from '../../../dist/tui/reports/formats.js';
import { ANSWERS } from '../../support/answers.js';
import { shapes, snapshot, usePostgres, watch, withSqlAlone } from '../../support/servers.js';

const world = usePostgres();
const stage = (name) => UNSEEN_SAMPLES.find((sample) => sample.name === name).stage(world.stage);
const GAP_MILLIS = process.env.FULL_GAP ? 500 : 20;
/** Long enough for the waits behind it to last from one look to the next. */
const PAUSE_SECONDS = 0.4 + GAP_MILLIS / 500;
const NAMES = UNSEEN_SAMPLES.map(({ name }) => name);

test.for(NAMES)(
  '%s gets the right answer, with SQL alone too, and its first command ends it',
  async (name) => {
    const actors = await stage(name);
    const verdict = await snapshot(world.stage.uris);
    expect(shapes(verdict, actors)).toEqual(ANSWERS[name]);
    expect(verdict.blindSpots).toEqual([]);
    expect(shapes(await withSqlAlone(world.stage.uris), actors)).toEqual(ANSWERS[name]);

    const [finding] = verdict.findings;
    if (finding.kind === 'deadlock') expect(finding.engineResponse).toBe('PostgreSQL will not detect this.');
    const [{ server, text }] = finding.remedies.find(({ commands }) => commands.length > 0).commands;
    const target = [world.server, ...world.server.companions].findLast(({ port }) =>
      server.endsWith(`:${port}`),
    );
    const client = await target.connect();
    await client.query(text).finally(() => client.end());
    const stillStuck = async () =>
      (await snapshot(world.stage.uris)).findings.flatMap(({ blocked, cycle }) => [...blocked, ...cycle]);
    // The next commit waits for the absent standby in its turn.
    await expect.poll(async () => (await stillStuck()).length).toBe(name === 'absent-standby' ? 1 : 0);
  },
);

test('an inferred edge is marked in every format, and an observed one in none', async () => {
  await stage('dblink');
  const [seen, guessed] = [await snapshot(world.stage.uri), await withSqlAlone(world.stage.uri)];
  for (const format of ['text', 'json', 'dot', 'mermaid']) {
    expect(await report(guessed, { format })).toContain('inferred');
    expect(await report(seen, { format })).not.toContain('inferred');
  }
});

test(
  'a healthy load of parallel joins, foreign scans and updates is never deadlocked or stuck in 500 looks',
  { timeout: 600_000 },
  async () => {
    const { stage } = world;
    await createTable(stage);
    await createBigTable(stage);
    await linkTo(stage, stage, 'loop');
    await stage.admin
      .query(`create foreign table far_big(id int, filler text) server loop options (table_name 'big');
    create extension dblink;
    create function pause(id int) returns boolean language plpgsql parallel safe cost 1 as
      $$ begin if id % 63000 = 63 then perform pg_sleep(${PAUSE_SECONDS}); end if; return true; end $$`);
    const statements = [
      'select count(*) from big x join big y using (id) where y.id < 900 and pause(y.id)',
      "set work_mem = '64kB'; select x.id from big x join big y using (id) where y.id % 9 = 0 and pause(y.id)",
      'select id from big where id % 7 = 0 and pause(id) order by id',
      'select count(*) from far_big join t using (id) where far_big.id < 9000; select pg_sleep(0.1)',
      'update loop set v = v + 1 where id = 1',
      `update t set v = v + 1 where id = 1 and pg_sleep(${PAUSE_SECONDS}) is not null`,
      `select dblink_exec('port=${stage.server.port} dbname=${stage.database}', 'update t set v = v + 1 where id = 1')`,
    ];
    let running = true;
    const completed = statements.map(() => 0);
    const load = statements.map(async (sql, index) => {
      const actor = await stage.session('load', ...GO_PARALLEL);
      // postgres_fdw works in repeatable read, so its update may lose a race.
      const serialization = (error) => expect(error.code).toBe('40001');
      for (; running; completed[index]++) await actor.run(sql).catch(serialization);
    });
    const kinds = new Set();
    const deadlocks = [];
    await watch(stage.uri, async (monitor) => {
      // Looks this close together make more waits seem to last than the product's own would.
      for (let look = 0; look < 500; look++, await sleep(GAP_MILLIS)) {
        const { findings, nodes } = await monitor.next();
        deadlocks.push(
          ...findings
            .filter(({ kind, stuck }) => stuck || !/^(blocked|contended)$/.test(kind))
            .map(({ summary }) => summary),
        );
        for (const { wait } of nodes) kinds.add(wait?.kind);
      }
    }).finally(() => (running = false));
    await Promise.all(load);
    expect(deadlocks).toEqual([]);
    expect(completed).not.toContain(0);
    expect([...kinds]).toEqual(expect.arrayContaining(['parallel', 'connection', 'lock']));
  },
);
