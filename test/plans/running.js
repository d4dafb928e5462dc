// Statements that are held in mid-run, so that the plan in memory can be compared with EXPLAIN's.
import { setTimeout as sleep } from 'node:timers/promises';
import { readPlans } from '../../dist/collector/plans/read.js';
import { shownPlan } from '../../dist/collector/plans/running.js';
import { QUERIES, TABLES } from './queries.js';

export const POSTGRES_TABLES = `${TABLES.replace(/ distributed (by \(\w+\)|replicated)/g, '')};
  create unique index on sink (id); create index on ordered (k); create table "Größe x" (id int);
  create table parts (id int, v int) partition by range (id);
  create table parts_low partition of parts for values from (0) to (500);
  create table parts_high partition of parts for values from (500) to (5000);
  insert into parts select id, v from even; create index on parts (v); analyze;
  create function nap() returns bool language plpgsql parallel safe as 'begin perform pg_sleep(600); return true; end'`;

const NAP = '(select nap())';
const napping = ([sql, ...settings]) => [`select * from (${sql}) q where ${NAP}`, ...settings];
const PARALLEL =
  'set parallel_setup_cost = 0; set parallel_tuple_cost = 0; set min_parallel_table_scan_size = 0';

export const POSTGRES_QUERIES = {
  ...Object.fromEntries(
    Object.entries(QUERIES)
      .filter(([, [sql]]) => /^(select|with)/.test(sql) && !sql.includes('gp_'))
      .map(([name, [sql, ...settings]]) => [
        name,
        napping([sql, ...settings.filter((set) => !set.includes('gp_'))]),
      ]),
  ),
  parallel: napping(['select k, count(*) from even join other using (k) group by k order by k', PARALLEL]),
  partitions: napping(['select * from parts a join parts b using (v) order by v limit 5']),
  bitmaps: napping(['select * from ordered where v < 9 or k < 9', 'set enable_seqscan = off']),
  backward: napping(['select max(v) from ordered']),
  incremental: napping(['select * from ordered order by v, k limit 3']),
  memoized: napping([
    'select * from skew s join ordered o on o.v = s.k',
    'set enable_hashjoin = off; set enable_mergejoin = off',
  ]),
  sampled: napping(['select generate_series(1, v) from even tablesample system (50)']),
  tids: napping(["select * from even where ctid = '(0,1)' union select * from even where ctid < '(1,1)'"]),
  values: napping([
    "select * from (values (1, 'hunter2'), (2, 'b')) v(id), generate_series(1, 2), \"Größe x\"",
  ]),
  locking: napping(['select * from even for update']),
  temporary: napping(['select * from fresh', 'create temporary table fresh (id int)']),
  update: [`update even e set v = (select max(v) from other o where o.k = e.k) where ${NAP} returning id`],
  delete: [`delete from parts using small where small.v = parts.v and ${NAP}`],
  upsert: [`insert into sink select * from even where ${NAP} on conflict (id) do update set v = 1`],
  'create-table-as': [`create table made as select * from even join other using (id, k, v) where ${NAP}`],
};

export const GREENPLUM_TABLES = `${TABLES};
  create table parts (id int, v int) distributed by (id) partition by range (v) (start (0) end (2000) every (1000));
  insert into parts select id, v from even; create index on parts (id); analyze parts`;

export const GREENPLUM_QUERIES = {
  ...QUERIES,
  partitions: ['select * from parts p join small s on p.v = s.k'],
  'partition-index': ['select * from parts where id < 5', 'set enable_seqscan = off'],
  'create-table-as': [
    'create table made as select d.k, pg_sleep(600)::text nap from skew s join dim d using (k) distributed by (k)',
  ],
  direct: ['select * from even where id = 1'],
};

export const linesOf = (plan) =>
  shownPlan({ queries: [] }, { backend: { plan } }).lines.map(({ text }) => text);

/** What EXPLAIN and a plan from memory must agree on. The subplans of one node may come in any order. The docs list the other differences. */
export function shapeOf(lines) {
  const shape = ({ title, subplan, inputs, subplans }) => ({
    node: [subplan?.name, title.replace(/"([a-z_]+)"/g, '$1').replace(/(Function Scan on) \S+ /, '$1 ')]
      .filter(Boolean)
      .join(': '),
    inputs: inputs.map(shape),
    subplans: subplans.map(shape).sort((a, b) => a.node.localeCompare(b.node)),
  });
  return shape(readPlans(lines.join('\n'))[0].nodes[0]);
}

export const explained = async (client, sql) =>
  (await client.query(`explain (costs off) ${sql}`)).rows.map((row) => row['QUERY PLAN']);

/** What to ask a host for the plan of this backend's statement, once it runs `sql`. */
export async function requestFor(admin, { engine, postmaster }, pid, sql) {
  const start = `select (extract(epoch from date_trunc('second', query_start))::bigint * 1000000
    + extract(microseconds from query_start)::bigint % 1000000)::text as micros
    from pg_stat_activity where pid = $1 and state = 'active' and left(query, 200) = left($2, 200)`;
  for (let tries = 0; tries < 3000; tries++, await sleep(10)) {
    const [row] = (await admin.query(start, [pid, sql])).rows;
    if (row) return { engine, postmaster: postmaster.pid, pid, startedAt: Number(row.micros) / 1000 };
  }
  throw new Error(`this did not start: ${sql}`);
}

/**
 * Calls `read` while a statement runs, until it gives a plan. A Greenplum statement is held by `pause`,
 * which returns a function that lets it go on.
 */
export async function whileRunning({ admin }, instance, actor, [sql, ...settings], read, pause) {
  await actor.client.query(['begin', ...settings].join(';'));
  const explain = await explained(actor.client, sql);
  // CREATE TABLE AS needs its segments before it has set up its plan, so it holds itself.
  const resume = sql.includes('pg_sleep') ? undefined : pause?.();
  const ended = actor.client.query(sql).catch(() => undefined);
  try {
    const request = await requestFor(admin, instance, actor.pid, sql);
    let plan = await read(request);
    for (let tries = 0; plan.unread && tries < 500; tries++, await sleep(20)) plan = await read(request);
    return { explain, plan, request };
  } finally {
    await admin.query('select pg_cancel_backend($1)', [actor.pid]);
    resume?.();
    await ended;
    await actor.client.query('rollback').catch(() => actor.client.query('rollback'));
  }
}

/** Stops the session's writer on every segment, so that its next statement waits in dispatch. */
export function pauseWriters(pids) {
  for (const pid of pids) process.kill(pid, 'SIGSTOP');
  return () => pids.forEach((pid) => process.kill(pid, 'SIGCONT'));
}

export async function writersOf(actor) {
  const { rows } = await actor.client.query(`select pid from gp_dist_random('pg_stat_activity')
    where sess_id = current_setting('gp_session_id')::int and state = 'active'`);
  return rows.map(({ pid }) => pid);
}
