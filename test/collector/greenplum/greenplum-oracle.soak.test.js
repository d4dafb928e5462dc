import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createRows, PATIENT_DETECTORS, untilAllWait, withLessAndLess } from '../../support/greenplum.js';
import { childrenOf, useGreenplum, watch } from '../../support/servers.js';

const WORKLOADS = Number(process.env.GREENPLUM_WORKLOADS ?? 20);
const SEED = Number(process.env.SEED ?? 1);
/** Workloads on tables of their own, which share one pair of looks and one run of the detector. */
const BATCH = 10;
const SESSIONS = 4;

const row = fc.record({ segment: fc.nat(2), index: fc.nat(1) });
const step = fc.record({
  rows: fc.array(row, { minLength: 1, maxLength: 2 }),
  verb: fc.constantFrom(
    ...Array(6).fill('update'),
    'returning',
    'returning',
    'delete',
    'insert',
    'lock',
    'lock',
  ),
});
const workloads = fc.array(fc.tuple(fc.nat(SESSIONS - 1), step), {
  minLength: 6,
  maxLength: 14,
  size: 'max',
});

function statementOf({ rows, verb }, name, ids) {
  const chosen = [...new Set(rows.map(({ segment, index }) => ids[segment][index]))];
  const update = `update ${name} set v = v + 1 where id in (${chosen})`;
  return {
    update,
    returning: `${update} returning id`,
    delete: `delete from ${name} where id in (${chosen})`,
    insert: `insert into ${name}_keys values (${chosen[0]})`,
    // Only one mode, since a cycle through a queue's order is real but is beyond the engine's detector.
    lock: `lock table ${name}_gate in exclusive mode`,
  }[verb];
}

describe("Greenplum's own detector as the oracle", () => {
  const world = useGreenplum(PATIENT_DETECTORS);

  async function stageWorkload(steps, name, actors) {
    const { stage } = world;
    const ids = await createRows(stage, name, 20);
    await stage.admin.query(`create table ${name}_keys(id int primary key) distributed by (id);
      create table ${name}_gate(id int) distributed by (id)`);
    for (const actor of actors) await actor.run('begin');
    const script = [];
    for (const [session, step] of steps) {
      if (actors[session].isBusy) continue;
      script.push(`${session}: ${statementOf(step, name, ids)}`);
      const { outcome } = actors[session].start(statementOf(step, name, ids));
      // One that fails gives up its locks, and others then go on.
      if ((await Promise.race([outcome, sleep(10, 'running')])) !== null) await untilAllWait(stage, actors);
    }
    await untilAllWait(stage, actors);
    return { actors, script };
  }

  /**
   * Runs the detector once: a signal wakes it. A second run could find a cycle that formed only when the first
   * run's victims let go. A run is over when the last statement that it dispatched is, and it sleeps again.
   */
  async function runDetector() {
    const { pid } = childrenOf(world.server.members[0].postmaster.pid).find(({ title }) =>
      title.includes('global deadlock detector'),
    );
    const lastRun = async () => {
      const { rows } = await world.stage.admin.query(`select max(query_start)::text as at
        from gp_dist_random('pg_stat_activity') where state = 'idle' and query like '%gp\\_dist\\_wait%'`);
      return rows[0].at;
    };
    const before = await lastRun();
    process.kill(pid, 'SIGHUP');
    await expect.poll(lastRun).not.toBe(before);
    await sleep(500);
  }

  async function rollBack(actors) {
    const pids = actors.filter(({ isBusy }) => isBusy).map(({ pid }) => pid);
    await world.stage.admin.query('select pg_cancel_backend(pid) from unnest($1::int[]) pid', [pids]);
    await Promise.all(actors.map(({ outcome }) => outcome));
    // A cancel that came after its statement had ended may fail the next one.
    for (const actor of actors) await actor.run('rollback').catch(() => actor.run('rollback'));
  }

  test(
    `on ${WORKLOADS} random workloads there is a deadlock exactly where it ends one`,
    { timeout: 60_000 + WORKLOADS * 5000 },
    async () => {
      const pool = [];
      while (pool.length < BATCH * SESSIONS)
        pool.push(await world.stage.session('random', 'set optimizer = off'));
      const all = fc.sample(workloads, { seed: SEED, numRuns: WORKLOADS, unbiased: true });
      const tally = { deadlocked: 0, blocked: 0, free: 0 };
      for (let first = 0; first < all.length; first += BATCH) {
        const staged = [];
        for (const [index, steps] of all.slice(first, first + BATCH).entries())
          staged.push(
            await stageWorkload(
              steps,
              `t${first + index}`,
              pool.slice(index * SESSIONS, (index + 1) * SESSIONS),
            ),
          );
        const looks = await watch(
          world.stage.uri,
          async (monitor) => (await monitor.snapshot()) && monitor.looks,
        );
        const verdicts = Object.entries(withLessAndLess(looks));
        const waiting = new Set(pool.filter(({ isBusy }) => isBusy));
        await runDetector();
        await rollBack(pool);

        for (const { actors, script } of staged) {
          const ended = actors.filter((actor) => waiting.has(actor));
          const errors = await Promise.all(ended.map(({ outcome }) => outcome));
          const isEnded = errors.some((error) => /global deadlock detector/.test(error?.message));
          const involves = (nodes, some) =>
            nodes.some((node) => some.some(({ pid }) => pid === (node.owner ?? node).backend?.pid));
          for (const [view, { findings }] of verdicts) {
            const why = `${view}\n${script.join('\n')}`;
            const ours = findings.filter(({ roots }) => involves(roots, actors));
            expect
              .soft(
                ours.some(({ kind }) => kind === 'deadlock'),
                why,
              )
              .toBe(isEnded);
            const explained = ours.flatMap(({ kind, roots, blocked }) =>
              kind === 'deadlock' ? [...roots, ...blocked] : blocked,
            );
            for (const actor of actors.filter((one) => waiting.has(one)))
              expect.soft(involves(explained, [actor]), why).toBe(true);
          }
          tally[isEnded ? 'deadlocked' : actors.some((actor) => waiting.has(actor)) ? 'blocked' : 'free']++;
        }
      }
      console.info(tally);
      expect(Math.min(tally.deadlocked, tally.blocked)).toBeGreaterThanOrEqual(WORKLOADS / 10);
    },
  );
});
