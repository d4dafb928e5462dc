import { expect, test } from 'vitest';
import { withMonitor } from '../../../dist/collector/watch/with-monitor.js';
import { POSTGRES_SAMPLES } from '../../../dist/samples/postgres-locks.js';
import { ANSWERS, guarded } from '../../support/answers.js';
import { apply, shapes, usePostgres } from '../../support/servers.js';

const world = usePostgres();
const stage = (name) => POSTGRES_SAMPLES.find((sample) => sample.name === name).stage(world.stage);
/** These hangs stand still, so a short gap shows as much as the usual one. */
const snapshot = (uri) => withMonitor([uri], { lookGapMillis: 100 }, (monitor) => monitor.snapshot());

test.for(POSTGRES_SAMPLES.map(({ name }) => name))('%s gets the right answer', async (name) => {
  const actors = await stage(name);
  const verdict = await snapshot(world.stage.uri);
  expect(shapes(verdict, actors)).toEqual(ANSWERS[name]);
  expect(verdict.blindSpots).toEqual([]);
});

// Which remedy, its statement, and who finishes without an error once it has run.
test.for([
  ['lock-queue', 0, ({ b }) => guarded('cancel', b), ['c']],
  ['lock-queue', 1, ({ a }) => guarded('terminate', a), ['b', 'c']],
  ['row-lock', 0, ({ a }) => guarded('terminate', a), ['b', 'c']],
  ['deadlock', 0, ({ b }) => guarded('cancel', b), ['a', 'c']],
  ['prepared', 0, () => "ROLLBACK PREPARED 'order-1041';", ['a']],
  ['advisory', 0, ({ a }) => guarded('terminate', a), ['b']],
  ['concurrent-index', 0, ({ a }) => guarded('terminate', a), ['b']],
])('%s: remedy %i frees as many as it says', async ([name, index, sql, freed]) => {
  const actors = await stage(name);
  const remedy = (await snapshot(world.stage.uri)).findings[0].remedies[index];
  expect(remedy.commands.map(({ text }) => text)).toEqual([sql(actors)]);
  expect(remedy.frees).toBe(freed.length);
  await apply(world.stage, remedy);
  for (const letter of freed) expect(await actors[letter].outcome).toBeNull();
});

test('the reader waits for the place of the ALTER in the queue, not for the holder', async () => {
  const { b, c } = await stage('lock-queue');
  const { nodes } = await snapshot(world.stage.uri);
  const { wait } = nodes.find(({ backend }) => backend?.pid === c.pid);
  expect(wait.queue.holders).toEqual([]);
  expect(wait.on.map(({ backend }) => backend.pid)).toEqual([b.pid]);
});

test.for([
  ['lock-queue', 'AccessExclusiveLock on table public.t'],
  ['row-lock', 'row (0,1) of table public.t'],
  ['advisory', 'ExclusiveLock on advisory lock -42'],
])('%s names what is waited for', async ([name, what]) => {
  await stage(name);
  expect((await snapshot(world.stage.uri)).findings[0].blocked[0].wait.what).toBe(what);
});
