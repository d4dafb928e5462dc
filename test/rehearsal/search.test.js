import { expect, test } from 'vitest';
import { useVenue } from '../support/rehearsals.js';

const world = useVenue(`create extension dblink;
  create table t (id int primary key, v int); insert into t values (1, 0), (2, 0), (3, 0);
  create table log (id serial primary key);
  create function take() returns int language sql as
    'update t set v = 1 where id = (select id from t order by id for update skip locked limit 1) returning id';`);

const update = (id) => `update t set v = v + 1 where id = ${id};\n`;
const stepsOf = ({ deadlock }) => deadlock?.steps.map(({ session, line }) => session + line).join(' ');

test('a cycle through dblink is found, which the server does not see', async () => {
  const remote = `select dblink_exec('dbname=' || current_database(), '${update(1)}');`;
  const found = await world.rehearse(update(1) + update(2), update(2) + remote);
  expect(found.deadlock.report.findings).toMatchObject([{ kind: 'deadlock', roots: { length: 3 } }]);
  expect(stepsOf(await world.rehearse(update(1) + remote))).toBe('a1 a2');
});

test('a connection that one schedule has opened is gone in the next', async () => {
  const connect = "select dblink_connect('far', 'dbname=' || current_database());\n";
  expect((await world.rehearse(connect + update(1) + update(2), update(2) + update(1))).status).toBe(
    'deadlock',
  );
});

test('the order of steps that do not wait counts where a function skips locked rows', async () => {
  // Only if b goes first does a get the row that b wants next.
  expect(
    stepsOf(await world.rehearse(`select take();\n${update(1)}`, `select take();\n${update(2)}`)),
  ).toMatch(/^b1 a1/);
});

test("a deadlock that needs another script's commit is found", async () => {
  const later = `begin;\nupdate t set v = 9 where id = 2 and (select v from t where id = 3) = 1;\n${update(1)}commit`;
  const found = await world.rehearse(`${update(3)}begin;\n${update(1)}${update(2)}commit`, later);
  expect(stepsOf(found)).toMatch(/^a1 .*b2/);
});

test('each schedule starts from the same rows, sequences and roles', async () => {
  const script = `${update(1)}insert into log default values;
    select 1 / (v = 1 and (select max(id) from log) = 1)::int from t where id = 1;`;
  for (let run = 0; run < 2; run++) {
    expect((await world.rehearse(script, 'table t')).status).toBe('ok');
    expect((await world.rehearse('create role reader; lock t')).status).toBe('blocks-reads');
  }
});

test('a statement that finds no row is named, and one that fails is named by its line', async () => {
  expect((await world.rehearse(update(1) + update(7), update(7) + update(1))).notes).toEqual([
    expect.stringContaining('a.sql:2 and b.sql:1'),
  ]);
  await expect(world.rehearse(update(1), `${update(1)}select\n  missing from t`)).rejects.toThrow(
    'b.sql:3: column "missing" does not exist',
  );
});

test('a lock is held until its savepoint is rolled back, or its transaction ends', async () => {
  const { statements, status } = await world.rehearse(
    "set lock_timeout = '1s';\nbegin;\nsavepoint s;\nlock t;\nrollback to s;\nlock log in share mode;\nselect count(*) from t;\ncommit;",
  );
  expect(statements.flatMap(({ locks }) => locks)).toMatchObject([
    { object: 'table public.t', stopsReads: true, untilLine: 5, blocks: false },
    { object: 'table public.log', stopsReads: false, untilLine: 8, meanwhile: [{ line: 7 }], blocks: true },
    { object: 'table public.t', stopsWrites: false },
  ]);
  expect(status).toBe('blocks-writes');
});
