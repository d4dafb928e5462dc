import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { LOCK_MODES } from '../../../dist/collector/engines/postgresql/lock-modes.js';
import { apply, usePostgres, watch, wentOn } from '../../support/servers.js';

const world = usePostgres({ max_connections: 60, deadlock_timeout: '1d' });
const SESSIONS = 8;
const inSql = (mode) => mode.replace(/Lock$/, '').replace(/\B([A-Z])/g, ' $1');
const among = (weight, parts, toSql) => ({
  weight,
  arbitrary: fc.tuple(...parts).map((values) => toSql(...values)),
});

const statements = fc.oneof(
  among(
    4,
    [fc.nat(2), fc.constantFrom(...LOCK_MODES)],
    (table, mode) => `do 'begin lock t${table} in ${inSql(mode)} mode; end'`,
  ),
  among(
    2,
    [fc.nat(2), fc.constantFrom('update', 'no key update', 'share', 'key share')],
    (id, how) => `select from r where id = ${id} for ${how}`,
  ),
  among(1, [fc.nat(2)], (id) => `update r set v = v + 1 where id = ${id}`),
  among(
    1,
    [fc.nat(1), fc.constantFrom('_xact', ''), fc.constantFrom('', '_shared')],
    (key, scope, how) => `select pg_advisory${scope}_lock${how}(${key})`,
  ),
);
const workloads = fc.record({
  inBlock: fc.array(fc.constantFrom(true, true, false), { minLength: SESSIONS, maxLength: SESSIONS }),
  steps: fc.array(fc.tuple(fc.nat(SESSIONS - 1), statements), { minLength: 12, maxLength: 30 }),
});

test(
  'on random lock workloads, the first remedy frees the number that it promised',
  { timeout: 1_800_000 },
  async () => {
    const { stage } = world;
    await stage.admin.query(
      'create table t0(); create table t1(); create table t2(); create table r(id int primary key, v int); insert into r select generate_series(0, 2), 0',
    );
    const runs = {
      seed: Number(process.env.ORACLE_SEED ?? 1),
      numRuns: 2 * Number(process.env.ORACLE_RUNS ?? 40),
    };
    const actors = [];
    const wrong = [];
    let [tried, exceeded] = [0, 0];
    await watch(stage.uri, async (monitor) => {
      for (const workload of fc.sample(workloads, runs)) {
        if (tried === runs.numRuns / 2) break;
        while (actors.length < SESSIONS) actors.push(await stage.actor('random'));
        await Promise.all(actors.map((actor, index) => workload.inBlock[index] && actor.run('begin')));
        for (const [index, sql] of workload.steps)
          if (!actors[index].isBusy) await actors[index].attempt(sql);
        await sleep(10);
        await monitor.next();
        const [finding] = (await monitor.next()).findings;
        if (finding) {
          const waiters = actors.filter(({ isBusy }) => isBusy);
          const [remedy] = finding.remedies;
          await apply(stage, remedy);
          const freed = (await wentOn(stage, waiters)).length;
          // No view says which row a session wants when it strengthens its own lock, or whether an advisory lock outlives a cancel.
          const [, victim] = /pg_cancel_backend\((\d+)/.exec(remedy.commands[0].text) ?? [];
          const isUnknowable = [...finding.roots, ...finding.blocked].some(
            ({ wait, backend, contended }) =>
              wait?.perhaps ||
              (backend.pid === Number(victim) && contended?.some(({ type }) => type === 'advisory')),
          );
          const most = remedy.frees + (isUnknowable ? remedy.mayFree : 0);
          if (freed > remedy.frees) exceeded++;
          if (freed < remedy.frees || freed > most)
            wrong.push({ freed, remedy, workload: JSON.stringify(workload) });
          tried++;
        }
        for (const actor of [...actors]) {
          while (actor.isBusy)
            await Promise.all([stage.admin.query(`select pg_cancel_backend(${actor.pid})`), sleep(2)]);
        }
        for (const actor of [...actors]) {
          let error;
          // A late cancel can hit the rollback.
          do error = await actor.start('rollback; select pg_advisory_unlock_all()').outcome;
          while (error?.code === '57014');
          if (error) actors.splice(actors.indexOf(actor), 1);
        }
      }
    });
    expect(wrong).toEqual([]);
    expect(exceeded).toBeLessThanOrEqual(tried / 40);
    expect(tried).toBe(runs.numRuns / 2);
  },
);
