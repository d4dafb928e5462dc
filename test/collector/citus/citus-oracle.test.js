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

/** By Citus's edges: the sessions in a cycle, and those that block someone and wait for nobody. */
function oracleOf(edges, actors) {
  const next = (gpid) => edges.filter((edge) => edge.waiter === gpid).map((edge) => edge.blocker);
  const ahead = (gpid) => {
    const seen = new Set(next(gpid));
    for (const one of seen) for (const further of next(one)) seen.add(further);
    return [...seen];
  };
  const gpids = actors.map(({ gpid }) => gpid);
  const deadlocked = gpids.filter((gpid) => ahead(gpid).includes(gpid));
  const isDoomed = (gpid) => ahead(gpid).some((other) => deadlocked.includes(other));
  const endsOf = (waiters) =>
    gpids.filter((gpid) => next(gpid).length === 0 && waiters.some((one) => ahead(one).includes(gpid)));
  // Ending a holder does nothing for a waiter that is behind a deadlock too.
  return { deadlocked, roots: endsOf(gpids.filter((gpid) => !isDoomed(gpid))) };
}

test(
  `the roots of ${WORKLOADS} random workloads agree with citus_lock_waits`,
  { timeout: LONG },
  async () => {
    const { stage } = world;
    await createDistributedTable(stage);
    const ids = await idsByWorker(stage);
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

    const all = fc.sample(workloads, { seed: SEED, numRuns: WORKLOADS });
    const seen = { deadlocked: 0, roots: 0 };
    for (let done = 0; done < WORKLOADS; done += BATCH) {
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
      const { rows: edges } = await stage.admin.query(
        'select waiting_gpid as waiter, blocking_gpid as blocker from citus_lock_waits',
      );
      const looks = await watch(uriOf(stage, (done / BATCH) % 3), async (monitor) => {
        await monitor.snapshot();
        return monitor.looks;
      });
      for (const [team, script] of scripts.entries()) {
        const expected = oracleOf(edges, teams[team]);
        for (const { findings } of withAndWithoutHost(looks)) {
          const rootsOf = (wanted) => {
            const roots = findings.filter(({ kind }) => kind === wanted).flatMap((finding) => finding.roots);
            const pids = roots.map(
              (root) => (wanted === 'deadlock' ? (root.owner ?? root) : root).backend?.pid,
            );
            return teams[team].filter(({ pid }) => pids.includes(pid)).map(({ gpid }) => gpid);
          };
          // One that is only queued among deadlocked holders is in a cycle for Citus, and behind the deadlock for us.
          const accused = rootsOf('deadlock');
          const behind = findings.flatMap(({ kind, blocked }) => (kind === 'deadlock' ? blocked : []));
          const isBehind = ({ pid, gpid }) =>
            expected.deadlocked.includes(gpid) && behind.some(({ backend }) => backend?.pid === pid);
          const amongAccused = edges.filter(
            ({ waiter, blocker }) => accused.includes(waiter) && accused.includes(blocker),
          );
          expect.soft(oracleOf(amongAccused, teams[team]).deadlocked).toEqual(accused);
          const deadlocked = teams[team].filter((actor) => accused.includes(actor.gpid) || isBehind(actor));
          expect
            .soft(
              { deadlocked: deadlocked.map(({ gpid }) => gpid), roots: rootsOf('blocked') },
              `workload ${done + team}\n${script.join('\n')}\n${JSON.stringify(edges.filter(({ waiter }) => teams[team].some(({ gpid }) => gpid === waiter)))}`,
            )
            .toEqual(expected);
        }
        for (const kind of ['deadlocked', 'roots']) seen[kind] += Number(expected[kind].length > 0);
      }
      await Promise.all(teams.map((actors, team) => rollBack(observers[team], actors)));
    }
    console.log(
      `${WORKLOADS} workloads: ${seen.deadlocked} with a deadlock, ${seen.roots} with a blocking root`,
    );
    expect(Math.min(seen.deadlocked, seen.roots)).toBeGreaterThan(0);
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
