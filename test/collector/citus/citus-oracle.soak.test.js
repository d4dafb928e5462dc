import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { Judge } from '../../../dist/collector/verdict/judge.js';
import { createDistributedTable, idsByWorker } from '../../../dist/samples/citus-hangs.js';
import { keepBusy } from '../../../dist/samples/postgres-load.js';
import { portOf, sessionOn, update, uriOf, withAndWithoutHost } from '../../support/citus.js';
import { useCitus, watch, withoutHost } from '../../support/servers.js';

const WORKLOADS = Number(process.env.CITUS_WORKLOADS ?? 20);
const LOOKS = Number(process.env.CITUS_LOOKS ?? 50);
const SEED = Number(process.env.SEED ?? 1);
/** Workloads on tables of their own, which share one pair of looks. */
const BATCH = 5;
/** The node that each of a workload's sessions is on. */
const NODES = [0, 0, 0, 1, 2];
const LONG = 3_600_000;

const world = useCitus({ deadlock_timeout: '1h', max_connections: 200 });

const step = fc.record({
  session: fc.nat(NODES.length - 1),
  worker: fc.nat(1),
  index: fc.nat(1),
  verb: fc.constantFrom(...Array(6).fill('update'), 'both', 'delete', 'insert', 'forUpdate', 'reference'),
});
const workloads = fc.array(step, { minLength: 6, maxLength: 14, size: 'max' });

const on = (worker, session, verb = 'update') => ({ session, worker, index: 0, verb });
/** In each, session 2 is in a cycle only through its place in a queue. Few random workloads have that. */
const QUEUED_AMONG_HOLDERS = [on(0, 0), on(1, 3), on(0, 4), on(0, 2), on(0, 3), on(1, 0)];
const QUEUED_WHILE_WAITING_ELSEWHERE = [on(1, 4), on(0, 3), on(1, 0), on(0, 2, 'both'), on(1, 3)];

function statementOf({ worker, index, verb }, table, ids) {
  const id = ids[worker][index];
  return {
    update: update(id, table),
    both: `update ${table} set v = v + 1 where id in (${id}, ${ids[1 - worker][index]})`,
    delete: `delete from ${table} where id = ${id}`,
    insert: `insert into ${table} values (${ids[worker][2]}, 0) on conflict do nothing`,
    forUpdate: `select from ${table} where id = ${id} for update`,
    reference: `update ${table}_reference set v = v + 1`,
  }[verb];
}

/** Returns once each session is idle or waits for a lock wherever it still runs. */
async function untilAtRest(observers, actors) {
  const sql = `select global_pid::text as gpid, pid, wait_event_type = 'Lock' and pg_blocking_pids(pid) <> '{}' as waits
    from get_all_active_transactions() join pg_stat_activity on pid = process_id
    where state = 'active' and wait_event is distinct from 'ClientRead' and wait_event_type is distinct from 'Extension'`;
  for (let before; ; await sleep(10)) {
    const busy = actors.filter(({ isBusy }) => isBusy);
    if (busy.length === 0) return;
    const rows = (await Promise.all(observers.map(({ client }) => client.query(sql)))).flatMap(
      (one) => one.rows,
    );
    const parts = busy.map(({ gpid }) => rows.filter((row) => row.gpid === gpid));
    const now =
      parts.every((own) => own.length > 0 && own.every(({ waits }) => waits)) && JSON.stringify(parts);
    if (now && now === before) return;
    before = now;
  }
}

async function rollBack(observers, actors) {
  for (const [session, actor] of actors.entries()) {
    if (actor.isBusy) await observers[NODES[session]].run(`select pg_cancel_backend(${actor.pid})`);
    await actor.outcome;
    // The cancel may arrive after the statement has ended.
    await actor.run('rollback').catch(() => actor.run('rollback'));
  }
}

/** The pairs of lock modes that the server does not grant together. */
async function conflictsOn(stage) {
  const modes =
    'AccessShare RowShare RowExclusive ShareUpdateExclusive Share ShareRowExclusive Exclusive AccessExclusive'.split(
      ' ',
    );
  const lock = (mode) => `begin; lock modes in ${mode.replace(/\B[A-Z]/g, ' $&')} mode nowait`;
  const [holder, other] = [await stage.session('holder', 'create table modes()'), await stage.actor('other')];
  const pairs = [];
  for (const held of modes) {
    await holder.run(lock(held));
    for (const wanted of modes) {
      if (await other.start(lock(wanted)).outcome) pairs.push(`${held}Lock ${wanted}Lock`);
      await other.run('rollback');
    }
    await holder.run('rollback');
  }
  return pairs;
}

/**
 * The edges from which `citus_lock_waits` is made, which still name processes. They do not say whether a blocker has the lock
 * or is ahead in the queue, so each node's lock table must.
 */
async function edgesOf(stage, observers, conflicts) {
  const sql = `with locks as (
      select pid, granted, mode,
        (locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid)::text as tag
      from pg_locks)
    select w.pid || ' ' || h.pid as pids from locks w join locks h using (tag)
    where not w.granted and h.granted and h.mode || ' ' || w.mode = any ($1)`;
  const held = await Promise.all(observers.map(({ client }) => client.query(sql, [conflicts])));
  const { rows: edges } = await stage.admin.query(
    `select waiting_global_pid as waiter, waiting_pid as "waiterPid", blocking_global_pid as blocker, blocking_pid as "blockerPid",
      waiting_pid || ' ' || blocking_pid = any ($1) as holds from citus_internal.global_blocked_processes()`,
    [held.flatMap(({ rows }) => rows.map(({ pids }) => pids))],
  );
  const { rows: shown } = await stage.admin.query(
    'select waiting_gpid as waiter, blocking_gpid as blocker from citus_lock_waits',
  );
  const pairsOf = (some) => new Set(some.map(({ waiter, blocker }) => `${waiter} ${blocker}`));
  expect(pairsOf(edges)).toEqual(pairsOf(shown));
  return edges;
}

function aheadOf(start, arrows) {
  const next = (node) => arrows.flatMap(([from, to]) => (from === node ? [to] : []));
  const seen = new Set(next(start));
  for (const one of seen) for (const further of next(one)) seen.add(further);
  return [...seen];
}

const onCycles = (arrows) =>
  arrows.map(([from]) => from).filter((node) => aheadOf(node, arrows).includes(node));

/** The sessions that make a deadlock, those that are behind one, and those that block someone and wait for nobody. */
function oracleOf(edges, gpids) {
  // A lock is kept until its session ends the transaction. A place in a queue lasts only as long as that process's wait.
  const arrowsOf = (some) =>
    some.flatMap(({ waiter, waiterPid, blocker, blockerPid, holds }) => [
      [waiter, waiterPid],
      [waiterPid, holds ? blocker : blockerPid],
    ]);
  const arrows = arrowsOf(edges);
  // To end one that is only queued among deadlocked holders would leave their cycle as it is.
  const holders = onCycles(arrowsOf(edges.filter(({ holds }) => holds)));
  const members = [...holders, ...onCycles(arrows.filter(([from]) => !holders.includes(from)))];
  const deadlocked = gpids.filter((gpid) =>
    edges.some(({ waiter, waiterPid }) => waiter === gpid && members.includes(waiterPid)),
  );
  const doomed = gpids.filter((gpid) => aheadOf(gpid, arrows).some((node) => members.includes(node)));
  // Ending a holder does nothing for a waiter that is behind a deadlock too.
  const blockers = gpids.filter((gpid) => !doomed.includes(gpid)).flatMap((gpid) => aheadOf(gpid, arrows));
  return {
    deadlocked,
    behind: doomed.filter((gpid) => !deadlocked.includes(gpid)),
    roots: gpids.filter((gpid) => blockers.includes(gpid) && aheadOf(gpid, arrows).length === 0),
  };
}

function answerOf({ findings }, actors) {
  const among = (kind, part, sessionOf) => {
    const nodes = findings.flatMap((finding) => (finding.kind === kind ? finding[part] : []));
    const pids = nodes.map((node) => sessionOf(node).backend?.pid);
    return actors.filter(({ pid }) => pids.includes(pid)).map(({ gpid }) => gpid);
  };
  const deadlocked = among('deadlock', 'roots', (node) => node.owner ?? node);
  return {
    deadlocked,
    behind: among('deadlock', 'blocked', (node) => node).filter((gpid) => !deadlocked.includes(gpid)),
    roots: among('blocked', 'roots', (node) => node),
  };
}

test(
  `the roots of ${WORKLOADS} random workloads agree with citus_lock_waits`,
  { timeout: LONG },
  async () => {
    const { stage } = world;
    await createDistributedTable(stage);
    const ids = await idsByWorker(stage);
    const conflicts = await conflictsOn(stage);
    const [teams, observers] = [[], []];
    for (let team = 0; team < BATCH; team++) {
      await stage.admin
        .query(`create table w${team}(id int primary key, v int); create table w${team}_reference(v int);
      select create_distributed_table('w${team}', 'id'), create_reference_table('w${team}_reference');
      insert into w${team}_reference values (0);
      insert into w${team} values ${ids.flatMap(([a, b]) => [`(${a}, 0)`, `(${b}, 0)`])}`);
      observers.push(await Promise.all([0, 1, 2].map((node) => sessionOn(stage, node, 'observer'))));
      teams.push(await Promise.all(NODES.map((node) => sessionOn(stage, node, `w${team}`))));
    }
    const everyone = teams.flat();
    for (const actor of everyone)
      actor.gpid = (await actor.client.query('select citus_backend_gpid() as gpid')).rows[0].gpid;

    const random = fc.sample(workloads, { seed: SEED, numRuns: WORKLOADS });
    const all = [...random, QUEUED_AMONG_HOLDERS, QUEUED_WHILE_WAITING_ELSEWHERE];
    const seen = { deadlocked: 0, roots: 0, queued: 0, unformed: 0 };
    for (let done = 0; done < all.length; done += BATCH) {
      const scripts = await Promise.all(
        all.slice(done, done + BATCH).map(async (steps, team) => {
          const actors = teams[team];
          for (const actor of actors) await actor.run('begin');
          const script = [];
          for (const one of steps) {
            if (actors[one.session].isBusy) continue;
            const sql = statementOf(one, `w${team}`, ids);
            script.push(`${actors[one.session].gpid}: ${sql}`);
            await Promise.race([actors[one.session].start(sql).outcome, sleep(20)]);
            await untilAtRest(observers[team], actors);
          }
          return script;
        }),
      );
      const edges = await edgesOf(stage, observers[0], conflicts);
      const looks = await watch(uriOf(stage, (done / BATCH) % 3), async (monitor) => {
        await monitor.snapshot();
        return monitor.looks;
      });
      const verdicts = withAndWithoutHost(looks);
      for (const [team, script] of scripts.entries()) {
        const gpids = teams[team].map(({ gpid }) => gpid);
        const own = edges.filter(({ waiter }) => gpids.includes(waiter));
        const expected = oracleOf(own, gpids);
        const story = `workload ${done + team}\n${script.join('\n')}\n${JSON.stringify(own)}`;
        for (const verdict of verdicts) expect.soft(answerOf(verdict, teams[team]), story).toEqual(expected);
        const spared = onCycles(own.map(({ waiter, blocker }) => [waiter, blocker])).filter(
          (gpid) => !expected.deadlocked.includes(gpid),
        );
        seen.queued += Number(spared.some((gpid) => expected.behind.includes(gpid)));
        seen.unformed += Number(spared.some((gpid) => !expected.behind.includes(gpid)));
        if (done + team < WORKLOADS)
          for (const kind of ['deadlocked', 'roots']) seen[kind] += Number(expected[kind].length > 0);
      }
      await Promise.all(teams.map((actors, team) => rollBack(observers[team], actors)));
    }
    console.log(`${WORKLOADS} workloads: ${JSON.stringify(seen)}`);
    expect(Math.min(...Object.values(seen))).toBeGreaterThan(0);
  },
);

test(`a healthy load has no deadlock and is never stuck in ${LOOKS} looks`, { timeout: LONG }, async () => {
  const { stage } = world;
  await createDistributedTable(stage);
  let turns = 0;
  const turn = async (actor) => {
    // In ascending order, and from few rows, so that sessions do meet.
    const low = 1 + (turns++ % 5);
    await actor.run('begin', update(low), update(low + 1 + (turns % 3)), 'commit');
    if (turns % 4 === 0) await actor.run('select sum(v) from t');
    await sleep(30);
  };
  const onNode = (node) => ({ actor: (name) => stage.actor(name, { port: portOf(stage, node) }) });
  const actors = [
    ...(await keepBusy(stage, 4, 'shop', turn)),
    ...(await keepBusy(onNode(1), 2, 'shop', turn)),
  ];
  const sqlAlone = new Judge();
  let looksWithWaits = 0;
  await watch(stage.uri, async (monitor) => {
    for (let look = 0; look < LOOKS; look++, await sleep(process.env.FULL_GAP ? 500 : 100)) {
      const verdict = await monitor.next();
      looksWithWaits += Number(verdict.waiting > 0);
      for (const { status, headline } of [verdict, sqlAlone.next(withoutHost(monitor.looks.at(-1)))])
        expect(status, headline).not.toMatch(/deadlock|stuck|orphaned/);
    }
  });
  console.log(`${LOOKS} looks during ${turns} transactions: ${looksWithWaits} caught a lock wait`);
  expect(actors.every(({ isBusy }) => isBusy)).toBe(true);
  expect(looksWithWaits).toBeGreaterThan(0);
});
