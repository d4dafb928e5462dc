import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { checkPlan } from '../../dist/collector/plans/check.js';
import { readPlans } from '../../dist/collector/plans/read.js';
import { QUERIES, SMALL_BUFFERS, TABLES } from '../plans/queries.js';
import { trial } from '../plans/trial.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';
import { settled, useGreenplum, usePostgres } from '../support/servers.js';

const SCHEMA = `
  create table t (id int, v int); insert into t values (1, 1); create sequence s;
  create function writes() returns int language plpgsql as 'begin perform nextval(''s''); insert into t values (2, 2); return 1; end';
  create function lies() returns int immutable language plpgsql as 'begin return writes(); end';
  create function nap(id int) returns int immutable language plpgsql as 'begin perform pg_sleep(600); return id; end'`;

function plansWithoutRunning(world) {
  const plan = (query, ...flags) =>
    waitgraph(['plan', '--server', world.stage.uri, '--query', query, ...flags]);

  test('whatever the query holds, nothing changes', async () => {
    await world.stage.admin.query(SCHEMA);
    for (const [query, status, message, ...flags] of [
      ['delete from t;', 0, /plain delete/],
      ["select writes(), nextval('s'), nap(id) from t", 0, /No hazards/],
      ['with gone as (delete from t returning *) select * from gone', 0, /No hazards/],
      ['create table made as select 1 a with data', 0, /No hazards/],
      ['select 1; commit; delete from t', 2, /one statement/],
      ['analyze delete from t', 2, /without EXPLAIN/],
      ['(analyze) delete from t', 2, /without EXPLAIN/],
      ['/* */ analyze delete from t', 2, /syntax error/, '--fold-functions'],
      ['drop table t', 2, /give a SELECT/],
      ['select lies() into made', 2, /cannot tell which functions/],
      ['select * from t where v = lies()', 2, /planning would call (public\.)?lies\(\)/],
      ['create table made as select lies()', 2, /planning would call/],
      ['select lies()', 1, /tried to write/, '--fold-functions'],
    ]) {
      const { stdout, stderr, ...ended } = await plan(query, ...flags);
      expect([query, ended.status, stdout + stderr]).toEqual([query, status, expect.stringMatching(message)]);
    }
    const { rows } = await world.stage.admin.query(
      "select id, nextval('s') as next, (select count(*) from pg_class where relname = 'made') as made from t",
    );
    expect(rows).toEqual([{ id: 1, next: '1', made: '0' }]);
  });

  test('it gives up behind a lock, and leaves no place in the queue', async () => {
    await world.stage.admin.query(SCHEMA);
    await (await world.stage.actor('holder')).run('begin', 'lock table t in share mode');
    expect(await plan('update t set v = 2')).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('holds a lock'),
    });
    expect((await world.stage.admin.query('select 1 from pg_locks where not granted')).rows).toEqual([]);
  });

  test('planning has a time limit', async () => {
    await world.stage.admin.query(SCHEMA);
    expect(await plan('select nap(1)', '--fold-functions')).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('no plan within 5 s'),
    });
  });
}

describe('PostgreSQL', () => {
  const world = usePostgres();
  plansWithoutRunning(world);

  test('its plans are read in every format', async () => {
    const { admin } = world.stage;
    await admin.query(
      'create table big as select g from generate_series(1, 9999) g; set min_parallel_table_scan_size = 0; set parallel_setup_cost = 0',
    );
    for (const query of [
      'select 1',
      'select count(*) from big',
      'select * from pg_stats',
      'with c as materialized (table big) select (select min(g) from c), g from c except select 1, 2',
    ]) {
      const counts = [];
      for (const options of ['costs off', 'analyze, verbose, buffers', 'format json']) {
        const rows = (await admin.query(`explain (${options}) ${query}`)).rows.map(
          (row) => row['QUERY PLAN'],
        );
        const { plan, hazards } = checkPlan(
          readPlans(options.includes('json') ? JSON.stringify(rows[0]) : rows.join('\n'))[0],
        );
        expect(hazards).toEqual([]);
        counts.push(plan.nodes.length);
      }
      expect(new Set(counts).size).toBe(1);
    }
  });
});

describe('Greenplum', () => {
  const world = useGreenplum();
  plansWithoutRunning(world);

  test("a plan that passes the engine's own check is a hazard, and hangs", async () => {
    const { admin, uri } = world.stage;
    await admin.query(TABLES);
    const options = { PGOPTIONS: '-c optimizer=off -c gp_enable_motion_deadlock_sanity=on' };
    const { status } = await waitgraph(
      ['plan', '--server', uri, '--query', QUERIES['select-list'][0], '--fail-on', 'hazard'],
      options,
    );
    expect(status).toBe(3);
    expect((await trial(uri, QUERIES['select-list'])).outcome).toBe('hangs');
  });

  test('snapshot names the plan nodes of a live motion deadlock, and notices another plan', async () => {
    const { stage } = world;
    await stage.admin.query(TABLES);
    const [sql] = QUERIES['select-list'];
    const analyst = await (
      await stage.actor('analyst', { options: SMALL_BUFFERS })
    ).run('set optimizer = off');
    const file = join(temporaryDirectory(), 'plan.txt');
    writeFileSync(
      file,
      (await analyst.client.query(`explain ${sql}`)).rows.map((row) => row['QUERY PLAN']).join('\n'),
    );
    analyst.start(sql);
    await settled(stage.uri, 'deadlock');
    const { stdout } = await waitgraph(['snapshot', stage.uri, '--plan', file]);
    expect(stdout).toMatch(/motion 1, line \d+: Broadcast Motion .* from Seq Scan on other o to SubPlan 1/);
    const other = new URL('../plans/safe-both-sides-move.txt', import.meta.url).pathname;
    const { findings } = JSON.parse(
      (await waitgraph(['snapshot', stage.uri, '--plan', other, '--format', 'json'])).stdout,
    );
    expect(findings[0].plan).toEqual({
      nodes: [],
      causes: [],
      mismatch: 'motion 1 is a broadcast in the query, and a redistribute in the plan',
    });
  });

  test('text and JSON say the same of every query', async () => {
    const { admin } = world.stage;
    await admin.query(TABLES);
    for (const [name, [sql, ...settings]] of Object.entries(QUERIES)) {
      await admin.query(['reset all; set optimizer = off', ...settings].join(';'));
      const said = async (format) => {
        const rows = (await admin.query(`explain (verbose, format ${format}) ${sql}`)).rows.map(
          (row) => row['QUERY PLAN'],
        );
        const { hazards, notes, dml, plan } = checkPlan(
          readPlans(format === 'json' ? JSON.stringify(rows[0]) : rows.join('\n'))[0],
        );
        return [
          name,
          dml,
          plan.slices.map(({ id, segments }) => [id, segments]),
          [...hazards, ...notes].map(({ summary }) => summary),
        ];
      };
      expect(await said('json')).toEqual(await said('text'));
    }
  });
});
