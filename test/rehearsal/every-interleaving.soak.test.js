/** The search skips schedules. Here the server is given every one, by code that shares nothing with the search. */
import { setTimeout as sleep } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { readSpec, specText } from '../../dist/collector/rehearsal/spec.js';
import { runPermutations } from '../../dist/samples/rehearsal/schedules.js';
import { useVenue } from '../support/rehearsals.js';
import { extraStage, usePostgres } from '../support/servers.js';

const SEED = Number(process.env.REHEARSAL_SEED ?? 1);
const RUNS = Number(process.env.REHEARSAL_RUNS ?? 20);

const TABLES = `create table p (id int primary key, v int); create table c (id int primary key, p_id int references p);
  create table d (p_id int references p deferrable initially deferred); create table q (id int, v int);`;
const ROWS = 'insert into p values (1, 0), (2, 0); insert into q values (1, 0), (2, 0);';
const rehearsals = useVenue(TABLES + ROWS);
const world = usePostgres({ deadlock_timeout: '2ms' });

const statement = fc
  .tuple(
    fc.constantFrom(
      ...Array(3).fill('update p set v = v + 1 where id = #'),
      'update q set v = v + 1 where id = #',
      'update q set v = 1 where v = 0',
      'delete from q where id = #',
      'select from p where id = # for update',
      'select from p where id = # for share',
      'insert into c values (#, #) on conflict do nothing',
      'insert into c values (3 - #, #) on conflict (id) do update set p_id = #',
      'insert into d values (#)',
      'update q set v = 2 where id = (select id from q order by id for update skip locked limit 1)',
      'select pg_advisory_xact_lock(#)',
      'lock q in share mode',
      'select from q',
      'alter table q alter v set default #',
    ),
    fc.constantFrom(1, 2),
  )
  .map(([sql, key]) => sql.replaceAll('#', key));
const transaction = fc.array(statement, { minLength: 2, maxLength: 4 });
const pairs = fc.sample(fc.noBias(fc.tuple(transaction, transaction)), { seed: SEED, numRuns: RUNS });

const orders = (a, b) =>
  a + b === 0
    ? [[]]
    : [
        ...(a > 0 ? orders(a - 1, b).map((rest) => [0, ...rest]) : []),
        ...(b > 0 ? orders(a, b - 1).map((rest) => [1, ...rest]) : []),
      ];

/** After how many steps this order deadlocks. Infinity if it does not, or if it gives a step to a session that waits. */
async function stepsToDeadlock({ admin }, actors, scripts, order) {
  await admin.query(`delete from c; delete from d; delete from p; truncate q; ${ROWS}`);
  for (const actor of actors) await actor.run('begin');
  const left = scripts.map((script) => [...script]);
  const isBlocked = async ({ pid }) =>
    (await admin.query(`select unnest(pg_blocking_pids(${pid}))`)).rowCount > 0;
  const settle = async () => {
    for (let busy; (busy = actors.filter(({ isBusy }) => isBusy)).length > 0; await sleep(1)) {
      if (busy.length > 1) continue;
      // The other may have sent its error, and not let go yet.
      await actors.find((actor) => actor !== busy[0]).run('');
      if (await isBlocked(busy[0])) return;
    }
  };
  let steps = Infinity;
  for (const [index, side] of order.entries()) {
    if (actors[side].isBusy) break;
    actors[side].start(left[side].shift());
    await settle();
    const errors = await Promise.all(actors.map((actor) => (actor.isBusy ? null : actor.outcome)));
    if (errors.some((error) => error?.code === '40P01')) steps = index + 1;
    if (steps < Infinity) break;
  }
  for (const actor of actors.toSorted((a, b) => a.isBusy - b.isBusy)) {
    await actor.outcome;
    await actor.start('rollback').outcome;
  }
  return steps;
}

test(
  'the search finds the shortest deadlock that any order has, and its spec deadlocks again',
  { timeout: 60_000 + RUNS * 10_000 },
  async () => {
    const stage = await extraStage(world.server, 'oracle');
    await stage.admin.query(TABLES);
    const actors = [await stage.actor('a'), await stage.actor('b')];
    let deadlocking = 0;
    for (const pair of pairs) {
      const scripts = pair.map((statements) => [...statements, 'commit']);
      let shortest = Infinity;
      for (const order of orders(...scripts.map(({ length }) => length)))
        shortest = Math.min(shortest, await stepsToDeadlock(stage, actors, scripts, order));
      const { deadlock, outcome } = await rehearsals.rehearse(
        ...pair.map((statements) => statements.join(';\n')),
      );
      expect(deadlock?.steps.length ?? Infinity, JSON.stringify(pair)).toBe(shortest);
      if (!deadlock) continue;
      deadlocking++;
      // The server refuses a stronger lock at once if the cycle is certain, and then there is none to look at.
      expect(deadlock.report?.status ?? deadlock.steps.at(-1).error, JSON.stringify(pair)).toMatch(
        /^deadlock/,
      );
      const again = await runPermutations(
        rehearsals.venue,
        readSpec('found.spec', specText(outcome.deadlock.scenario)),
      );
      expect(again.schedules, JSON.stringify(pair)).toMatchObject([{ deadlocks: true, obstacle: null }]);
    }
    console.log(`${deadlocking} of ${RUNS} pairs deadlock`);
    expect(deadlocking).toBeGreaterThan(RUNS / 20);
  },
);

test('three scripts deadlock where no two do', async () => {
  const rows = ['p set v = 1 where id = 1', 'p set v = 1 where id = 2', 'q set v = 1 where id = 1'];
  const ring = rows.map((row, index) => `update ${row}; update ${rows[(index + 1) % 3]}`);
  expect((await rehearsals.rehearse(...ring.slice(1))).status).toBe('ok');
  const { deadlock } = await rehearsals.rehearse(...ring);
  expect([deadlock.steps.length, deadlock.report.findings[0].roots.length]).toEqual([6, 3]);
});
