import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { conflicts, LOCK_MODES } from '../../../dist/collector/engines/postgresql/lock-modes.js';
import { holdMany, roomFor } from '../../support/many-locks.js';
import { usePostgres, watch } from '../../support/servers.js';

const MANY_LOCKS = Number(process.env.ORACLE_LOCKS ?? 12_000);
const world = usePostgres(roomFor(MANY_LOCKS));
const inSql = (mode) => mode.replace(/Lock$/, '').replace(/\B([A-Z])/g, ' $1');
const sorted = (pids) => [...new Set(pids)].sort((a, b) => a - b);

const ROW_MODES = { 'Key Share': 'AccessShareLock', Share: 'RowShareLock', Update: 'AccessExclusiveLock' };
const SESSIONS = 8;
const statements = fc.oneof(
  {
    weight: 4,
    arbitrary: fc
      .tuple(fc.nat(2), fc.constantFrom(...LOCK_MODES))
      .map(([table, mode]) => `lock t${table} in ${inSql(mode)} mode`),
  },
  {
    weight: 1,
    arbitrary: fc
      .tuple(fc.nat(1), fc.constantFrom('update', 'share', 'key share'))
      .map(([id, how]) => `select from r where id = ${id} for ${how}`),
  },
  {
    weight: 1,
    arbitrary: fc
      .tuple(fc.nat(1), fc.constantFrom('', '_shared'))
      .map(([key, how]) => `select pg_advisory_xact_lock${how}(${key})`),
  },
);
const workloads = fc.record({
  // With a short timeout, the server reorders its queues, and arrival times mislead.
  deadlockTimeout: fc.constantFrom('1d', '1d', '1ms'),
  steps: fc.array(fc.tuple(fc.nat(SESSIONS - 1), statements), { minLength: 12, maxLength: 30 }),
});

/** The answer by brute force, from pg_blocking_pids for everyone. */
async function askOracle(admin) {
  await admin.query(
    "truncate locks; insert into locks select * from pg_locks where locktype <> 'advisory' or objid <= 1000",
  );
  const { rows } = await admin.query(
    'select pid, pg_blocking_pids(pid) as blockers from locks where not granted order by pid',
  );
  const { rows: pairs } = await admin.query(`
    select w.pid, w.mode as wanted, h.pid as holder, h.mode as held from locks w join locks h on h.granted and not w.granted
      and (w.locktype, w.relation, w.page, w.tuple, w.transactionid::text, w.objid) is not distinct from
          (h.locktype, h.relation, h.page, h.tuple, h.transactionid::text, h.objid)`);
  const edges = rows.flatMap(({ pid, blockers }) => blockers.map((blocker) => [pid, blocker]));
  const byHolding = edges.filter(([from, to]) =>
    pairs.some(({ pid, wanted, holder, held }) => pid === from && holder === to && conflicts(wanted, held)),
  );
  const onCycles = (some) =>
    some.flatMap(([start]) => {
      const seen = new Set(some.filter(([from]) => from === start).map(([, to]) => to));
      for (const pid of seen) for (const [from, to] of some) if (from === pid) seen.add(to);
      return seen.has(start) ? [start] : [];
    });
  const hard = onCycles(byHolding);
  // pg_blocking_pids names one locker of a shared row at a time; pgrowlocks has them all.
  const { rows: lockers } = await admin.query(`
    select w.pid, w.mode as wanted, m.pid as holder, m.mode as held from locks w, pgrowlocks('r') l, unnest(l.pids, l.modes) m (pid, mode)
      where w.locktype = 'tuple' and l.locked_row = format('(%s,%s)', w.page, w.tuple)::tid and m.pid not in (0, w.pid)`);
  const later = lockers
    .filter(({ wanted, held }) => conflicts(wanted, ROW_MODES[held.replace('For ', '')]))
    .map(({ pid, holder }) => [pid, holder]);
  return {
    isDeadlock: onCycles(edges).length > 0,
    members: sorted([...hard, ...onCycles(edges.filter(([from]) => !hard.includes(from)))]),
    ends: sorted(
      [...edges, ...later].map(([, to]) => to).filter((pid) => !rows.some((row) => row.pid === pid)),
    ),
    waiters: rows.map(({ pid }) => pid),
  };
}

/** As `Actor.attempt`, without reading the lock table. */
async function attempt(admin, actor, sql) {
  actor.start(sql);
  while (
    actor.isBusy &&
    (await admin.query(`select where pg_blocking_pids(${actor.pid}) = '{}'`)).rowCount > 0
  )
    await sleep(2);
}

function answerIn({ findings }) {
  const pids = (kinds, part) =>
    findings
      .filter(({ kind }) => kinds.includes(kind))
      .flatMap((finding) => finding[part].map(({ backend }) => backend.pid));
  const members = pids(['deadlock'], 'roots');
  return {
    isDeadlock: members.length > 0,
    members: sorted(members),
    ends: sorted(pids(['blocked'], 'roots')),
    waiters: sorted([...members, ...pids(['blocked', 'deadlock'], 'blocked')]),
  };
}

const twoLooks = async (monitor) => (await monitor.next()) && monitor.next();

test.for([
  [0, 80],
  [MANY_LOCKS, 20],
])(
  'random lock workloads beside %i other locks get the roots and verdict that pg_blocking_pids gives',
  { timeout: 1_800_000 },
  async ([others, numRuns]) => {
    const { admin, uri } = world.stage;
    await admin.query(
      `create extension pgrowlocks; create table t0(); create table t1(); create table t2();
      create table r as select generate_series(0, 1) id; create temp table locks (like pg_locks)`,
    );
    await holdMany(world.stage, others);
    const actors = await Promise.all(Array.from({ length: SESSIONS }, () => world.stage.actor('random')));
    const seen = { deadlock: 0, blocked: 0 };
    const runs = {
      seed: Number(process.env.ORACLE_SEED ?? 1),
      numRuns: Number(process.env.ORACLE_RUNS ?? numRuns),
    };
    await watch(uri, async (monitor) => {
      for (const { deadlockTimeout, steps } of fc.sample(workloads, runs)) {
        await Promise.all(
          actors.map((actor) => actor.run(`set deadlock_timeout = '${deadlockTimeout}'`, 'begin')),
        );
        for (const [index, sql] of steps) if (!actors[index].isBusy) await attempt(admin, actors[index], sql);

        let expected, watched, verdict;
        // The server may still be resolving something; compare only once it has stood still around our looks.
        do {
          await sleep(10);
          expected = await askOracle(admin);
          watched = await twoLooks(monitor);
          // One that has watched all along has soon used up its reads of a large table.
          verdict = others > 0 ? await watch(uri, twoLooks) : watched;
        } while (JSON.stringify(expected) !== JSON.stringify(await askOracle(admin)));

        const workload = JSON.stringify({ deadlockTimeout, steps });
        expect(answerIn(verdict), workload).toEqual(expected);
        expect(verdict.instances[0].lockSummary !== undefined).toBe(others > 0);
        for (const { kind } of verdict.findings) seen[kind]++;

        // Without a read it may say less, if it says so, but nothing false.
        const { members, ends, waiters } = answerIn(watched);
        for (const [part, pids] of Object.entries({ members, ends, waiters }))
          expect(expected[part], `${part} ${workload}`).toEqual(expect.arrayContaining(pids));
        if (watched.blindSpots.every(({ minor }) => minor))
          expect(waiters, workload).toEqual(expected.waiters);

        for (const actor of actors) {
          while (actor.isBusy)
            await Promise.all([admin.query(`select pg_cancel_backend(${actor.pid})`), sleep(2)]);
          // A late cancel can hit the rollback.
          while (await actor.start('rollback').outcome);
        }
      }
    });
    expect(Math.min(seen.deadlock, seen.blocked)).toBeGreaterThan(runs.numRuns / 16);
  },
);

/** Tables, then advisory keys, then rows, each in rising order and in one mode for each transaction. */
const ORDERED_LOAD = [
  'begin; lock t0 in share mode; lock t1; select pg_sleep(0.004); commit',
  'begin; lock t0 in row exclusive mode; lock t1 in share mode; select pg_advisory_xact_lock(1); select pg_sleep(0.004); commit',
  'begin; lock t1 in row share mode; select pg_advisory_xact_lock_shared(1); update r set id = 0 where id = 0; select pg_sleep(0.004); commit',
  'begin; select pg_advisory_xact_lock(2); select from r where id = 0 for update; update r set id = 1 where id = 1; select pg_sleep(0.004); commit',
];

test.for([0, MANY_LOCKS])(
  'a churning load that takes its locks in order never looks deadlocked, beside %i other locks',
  { timeout: 7_200_000 },
  async (others) => {
    const { stage } = world;
    await stage.admin.query(
      'create table t0(); create table t1(); create table r as select generate_series(0, 1) id',
    );
    await holdMany(stage, others);
    const looks = Number(process.env.CHURN_LOOKS ?? 500);
    let [taken, withWaiters] = [0, 0];
    const actors = await Promise.all(Array.from({ length: SESSIONS }, () => stage.actor('ordered')));
    const load = actors.map(async (actor, index) => {
      while (taken < looks) await actor.run(ORDERED_LOAD[index++ % ORDERED_LOAD.length]);
    });
    await watch(stage.uri, async (monitor) => {
      for (; taken < looks; taken++) {
        const { findings, waiting } = await monitor.next();
        expect(findings.filter(({ kind }) => kind === 'deadlock').map(({ summary }) => summary)).toEqual([]);
        if (waiting > 1) withWaiters++;
      }
    }).finally(() => (taken = looks));
    await Promise.all(load);
    expect(withWaiters).toBeGreaterThan(looks / 4);
  },
);

test('24 pgbench clients on scale 1 never look deadlocked', async () => {
  const { server, stage } = world;
  const pgbench = (...args) =>
    spawn(join(server.programs, 'pgbench'), [...args, stage.uri], { stdio: 'ignore' });
  expect(await once(pgbench('-i', '-s', '1'), 'exit')).toEqual([0, null]);
  const load = pgbench('-c', '24', '-T', process.env.PGBENCH_SECONDS ?? '8');
  let crowdedLooks = 0;
  await watch(stage.uri, async (monitor) => {
    // With no gap between looks, far more waits survive from one to the next than in real use.
    while (load.exitCode === null) {
      const { findings, waiting } = await monitor.next();
      expect(findings.filter(({ kind }) => kind === 'deadlock')).toEqual([]);
      if (waiting > 5) crowdedLooks++;
    }
  });
  expect(load.exitCode).toBe(0);
  expect(crowdedLooks).toBeGreaterThan(10);
});
