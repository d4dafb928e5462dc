import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LOCK_MODES } from '../../dist/collector/engines/postgresql/lock-modes.js';
import { PooledStage } from '../../dist/samples/pools.js';
import { findPgBouncer } from '../../dist/samples/scratch-pgbouncer.js';
import { Actor } from '../../dist/samples/stage.js';
import { guardOn, loseHost, walStaller } from '../support/guard.js';
import { skipUnless, useFreezer, usePostgres, watch } from '../support/servers.js';

const world = usePostgres({
  deadlock_timeout: '1d',
  fsync: 'on',
  synchronous_standby_names: 'absent',
  synchronous_commit: 'local',
});
skipUnless(findPgBouncer(), 'PgBouncer is not installed');
const freeze = useFreezer();

const SESSIONS = 8;
const inSql = (mode) => mode.replace(/Lock$/, '').replace(/\B([A-Z])/g, ' $1');
const SYNCHRONOUS = "select set_config('synchronous_commit', 'on', true); insert into written default values";
/** Each hangs at the write of its WAL or at the standby, with all its locks. */
const COMMITS = ['commit', `${SYNCHRONOUS}; end`];
const statement = fc.oneof(
  {
    weight: 8,
    arbitrary: fc
      .tuple(fc.nat(1), fc.constantFrom(...LOCK_MODES))
      .map(([table, mode]) => `lock t${table} in ${inSql(mode)} mode`),
  },
  { weight: 2, arbitrary: fc.nat(1).map((id) => `select from r where id = ${id} for update`) },
  { weight: 2, arbitrary: fc.nat(2).map((key) => `select pg_advisory_xact_lock(${key})`) },
  fc.constantFrom(...COMMITS),
);
/** Each pattern of a rule, with the names that it stands for. */
const NAMED = { migrate: ['migrate'], 'migrate*': ['migrate', 'migrate2'], '*.x': ['a.x'], web: ['web'] };
const rule = fc
  .record(
    {
      action: fc.constantFrom('cancel', 'terminate'),
      application: fc.constantFrom(...Object.keys(NAMED)),
      blocking: fc.integer({ min: 1, max: 3 }),
      for: fc.constant('0s'),
      state: fc.constantFrom('active', 'idle in transaction', '*'),
    },
    { requiredKeys: ['action', 'application', 'blocking', 'for'] },
  )
  .filter(({ action, state }) => action === 'terminate' || state !== 'idle in transaction');
const names = (...choices) =>
  fc.array(fc.constantFrom(...choices), { minLength: SESSIONS, maxLength: SESSIONS });
const workload = fc.record({
  names: names('migrate', 'migrate2', 'Migrate', 'a.x', 'aax', 'web', '', '', ''),
  // Those who had the pool's connections before. The first of them may leave a session's advisory lock behind.
  earlierNames: names('migrate', 'a.x', 'web'),
  leavesLock: fc.boolean(),
  stallsWal: fc.boolean(),
  steps: fc.array(fc.tuple(fc.nat(SESSIONS - 1), statement), { minLength: 12, maxLength: 24 }),
  rules: fc.array(rule, { minLength: 3, maxLength: 5 }),
});

/** A client in a transaction. `hasStopped` tells whether it waits for a lock, or hangs in its commit. */
async function begin(connect, name) {
  const client = await connect(name || undefined);
  const [, { rows }] = await client.query('begin; select pg_backend_pid() as pid');
  const [{ pid }] = rows;
  const hasStopped = async () =>
    (await world.stage.admin.query(`select from pg_stat_activity where pid = ${pid} and ${STOPPED}`))
      .rowCount > 0;
  return Object.assign(new Actor(client, pid, hasStopped), { name });
}
const STOPPED = "(pg_blocking_pids(pid) <> '{}' or wait_event in ('WALWrite', 'SyncRep'))";

/** By the server's word and the names that the clients really gave, the pids that each rule describes. */
async function describedBy(rules, actors) {
  const { rows } = await world.stage.admin.query(
    'select pid, state, pg_blocking_pids(pid) as blockers from pg_stat_activity',
  );
  return rules.map(({ application, blocking, state = '*' }) =>
    actors
      .filter(({ pid, name }) => {
        const behind = new Set([pid]);
        for (const ahead of behind)
          for (const row of rows) if (row.blockers.includes(ahead)) behind.add(row.pid);
        const hasState = [rows.find((row) => row.pid === pid).state, '*'].includes(state);
        return NAMED[application].includes(name) && behind.size > blocking && hasState;
      })
      .map(({ pid }) => pid),
  );
}

async function play(sample, { monitor, connect, isPooled, stall }, tally) {
  const { stage } = world;
  const { rules, steps } = sample;
  const why = JSON.stringify(sample);
  let lockLeftOn;
  if (isPooled) {
    const earlier = await Promise.all(sample.earlierNames.map((name) => begin(connect, name)));
    if (sample.leavesLock) lockLeftOn = (await earlier[0].run('select pg_advisory_lock(2)')).pid;
    for (const actor of earlier) await (await actor.run('commit')).client.end();
  }
  const actors = [];
  for (const name of sample.names) actors.push(await begin(connect, name));
  const endStall = sample.stallsWal ? await stall() : undefined;
  const committing = new Set();
  for (const [index, sql] of steps) {
    const actor = actors[index];
    if (actor.isBusy || (await actor.outcome)) continue;
    if (COMMITS.includes(sql)) committing.add(actor.pid);
    if (sql === 'commit') await actor.run(SYNCHRONOUS);
    await actor.attempt(sql);
  }
  // The server refuses a request at once if it would close a simple cycle, and that lets others go on.
  const pids = actors.map(({ pid }) => pid);
  const others = (condition) =>
    `select where not exists (select from pg_stat_activity where pid in (${pids}) and ${condition})`;
  await stage.until(others(`state = 'active' and ${STOPPED} is not true`));

  const described = await describedBy(rules, actors);
  const { look, acts } = guardOn(monitor, rules);
  for (let looks = 0; looks < 3 && acts.length === 0; looks++) await look(1);
  for (const { rule: applied, target } of acts) {
    const { pid } = target.backend;
    expect(described[applied.number - 1], why).toContain(pid);
    expect([...committing], why).not.toContain(pid);
    if (applied.action === 'terminate') expect(pid, why).not.toBe(lockLeftOn);
    await actors.find((actor) => actor.pid === pid).outcome;
  }
  tally.described += Number(described.flat().length > 0);
  tally.describedCommits += Number(described.flat().some((pid) => committing.has(pid)));
  tally.acted += acts.filter(({ outcome }) => outcome === 'done').length;

  // Nobody else was hit: a session that was has gone, or its transaction has failed.
  const { rows } = await stage.admin.query(
    `select pid from pg_stat_activity where pid in (${pids}) and state in ('active', 'idle in transaction')`,
  );
  for (const { pid, outcome } of actors)
    if (pid !== acts[0]?.target.backend.pid && !rows.some((row) => row.pid === pid))
      expect(await outcome, why).toMatchObject({ code: '40P01' });

  await endStall?.();
  await stage.admin.query(`select pg_terminate_backend(pid) from pg_stat_activity where pid in (${pids})`);
  await stage.until(others('true'));
  for (const { client } of actors) client.connection.stream.destroy();
}

const RUNS = Number(process.env.GUARD_RUNS ?? 36);
const WAYS = [
  { way: 'directly', share: 1 / 2 },
  {
    way: 'through PgBouncer, with its console and SQL alone',
    share: 1 / 3,
    isPooled: true,
    hasConsole: true,
  },
  { way: 'through PgBouncer, on its host with no console', share: 1 / 6, isPooled: true },
].map((way, index) => ({ ...way, seed: Number(process.env.GUARD_SEED ?? 1) * 3 + index }));

test.for(WAYS)(
  'in random workloads $way, the guard signals only what its rules describe, and no commit',
  { timeout: 3_600_000 },
  async ({ share, isPooled, hasConsole, seed }) => {
    const { stage } = world;
    await stage.admin.query(
      'create table t0 (); create table t1 (); create table r as select generate_series(0, 1) id',
    );
    const stall = await walStaller(stage, freeze);
    const pool = isPooled && (await PooledStage.open(stage, { pgbouncer: { default_pool_size: SESSIONS } }));
    const connect = (name) =>
      (pool?.pooler ?? stage.server).connect({ database: stage.database, application_name: name });
    const numRuns = Math.round(RUNS * share);
    const tally = { numRuns, described: 0, describedCommits: 0, acted: 0 };
    await watch(hasConsole ? stage.uris : stage.uri, async (monitor) => {
      if (hasConsole) loseHost(monitor);
      for (const sample of fc.sample(workload, { seed, numRuns }))
        await play(sample, { monitor, connect, isPooled, stall }, tally);
    });
    if (process.env.GUARD_RUNS) console.log(tally);
    // With no console, no client's own name is known.
    if (isPooled && !hasConsole) expect(tally.acted).toBe(0);
    else expect(tally.acted).toBeGreaterThan(numRuns / 5);
  },
);
