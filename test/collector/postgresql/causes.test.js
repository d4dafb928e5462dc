import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, test } from 'vitest';
import { keepBusy } from '../../../dist/samples/postgres-load.js';
import { createTable } from '../../../dist/samples/postgres-locks.js';
import { answerOf, sqlIn } from '../../support/advice.js';
import { waitgraph } from '../../support/cli.js';
import { usePostgres } from '../../support/servers.js';

const world = usePostgres();
beforeEach(() => createTable(world.stage));

async function causeOf(schema, held, wanted) {
  const { stage } = world;
  await stage.admin.query(schema);
  await stage.session('a', 'begin', held);
  await (await stage.actor('b')).block(wanted);
  return (await answerOf(stage.uri)).finding.cause;
}

const CHILD = 'create table child (id int, t_id int references t); insert into child values (1, 1);';
const RUNS = 'create table runs (day int, t_id int references t) partition by list (day);';
const PARTS =
  'create table p (k int) partition by list (k); create table p1 partition of p for values in (1);';
const bump = (name, returns) =>
  `create function ${name}() returns ${returns} language plpgsql as $$ begin update t set v = v + 1 where id = 1; return null; end $$;`;
const AUDIT = `create table u (id int); ${bump('bump', 'trigger')}
  create trigger counts after insert on u for each row execute function bump();`;
const UPDATE = 'update t set v = 1 where id = 1';

describe('a statement that wants what it does not name', () => {
  test.for([
    [
      'a partition is attached to a table with a foreign key',
      `${RUNS} create table runs_1 (day int, t_id int)`,
      UPDATE,
      'alter table runs attach partition runs_1 for values in (1)',
      /table public\.t because the foreign key runs_t_id_fkey of public\.runs references public\.t\.$/,
    ],
    [
      'a partition is created there',
      RUNS,
      UPDATE,
      'create table runs_2 partition of runs for values in (2)',
      /foreign key runs_t_id_fkey/,
    ],
    [
      'an insert checks a foreign key',
      CHILD,
      'select from t where id = 2 for update',
      'insert into child values (2, 2)',
      /a row of table public\.t because the foreign key child_t_id_fkey/,
    ],
    [
      'that check needs the table',
      CHILD,
      'lock t',
      'insert into child values (2, 2)',
      /wants table public\.t because the foreign key/,
    ],
    [
      'a delete looks for rows that refer to it',
      CHILD,
      'lock child',
      'delete from t where id = 5',
      /table public\.child because the foreign key child_t_id_fkey/,
    ],
    [
      'a delete cascades twice',
      `create table c (id int primary key, t_id int references t on delete cascade); insert into c values (1, 1);
      create table g (c_id int references c on delete cascade); insert into g values (1)`,
      'update g set c_id = 1',
      'delete from t where id = 1',
      /row of table public\.g because the foreign key c_t_id_fkey .* cascades, and the foreign key g_c_id_fkey/,
    ],
    [
      'a table with a foreign key is dropped',
      CHILD,
      'select from t',
      'drop table child',
      /table public\.t because the foreign key/,
    ],
    [
      'a truncation cascades',
      CHILD,
      'select from child',
      'truncate t cascade',
      /table public\.child because the foreign key/,
    ],
    [
      'a trigger writes elsewhere',
      AUDIT,
      UPDATE,
      'insert into u values (1)',
      /the trigger counts on public\.u runs bump, whose source names public\.t/,
    ],
    [
      'a trigger writes to the table that a foreign key checks',
      `${AUDIT} alter table u add foreign key (id) references t`,
      UPDATE,
      'insert into u values (1)',
      /because the trigger counts/,
    ],
    [
      'a function does',
      bump('touch', 'int'),
      UPDATE,
      'select touch()',
      /it calls the function touch, whose source names public\.t/,
    ],
    [
      'a function calls another',
      `${bump('touch', 'int')} create function outer_one() returns int language sql as 'select touch()'`,
      UPDATE,
      'select outer_one()',
      /does not name\. That may come from the function outer_one\.$/,
    ],
    [
      'a view reads a view',
      'create view inner_v as table t; create view "Outer V" as table inner_v',
      'lock t',
      'select * from "Outer V"',
      /the view public\."Outer V" reads public\.inner_v, and the view public\.inner_v reads public\.t/,
    ],
    [
      'a rule writes elsewhere',
      'create table u (id int); create rule logs as on insert to u do also update t set v = 2 where id = 1',
      UPDATE,
      'insert into u values (1)',
      /the rule logs on public\.u uses public\.t/,
    ],
    ['a parent is read', PARTS, 'lock only p1', 'select * from p', /public\.p1 is a partition of public\.p/],
    [
      'a partition is dropped',
      PARTS,
      'select from only p',
      'drop table p1',
      /wants table public\.p because public\.p1 is a partition of public\.p/,
    ],
    [
      'a table has a child',
      'create table old () inherits (t)',
      'lock old',
      'select * from t',
      /public\.old is a child of public\.t/,
    ],
    [
      'an index is dropped',
      'create index t_v on t (v)',
      'select from t',
      'drop index t_v',
      /wants table public\.t because public\.t_v is an index of public\.t/,
    ],
    [
      'an index is being rebuilt',
      'create index t_v on t (v)',
      'reindex index t_v',
      'select * from t',
      /wants index public\.t_v because/,
    ],
    [
      'a column has a sequence',
      'create table u (id serial)',
      'alter sequence u_id_seq restart',
      'insert into u default values',
      /public\.u_id_seq is a sequence of public\.u/,
    ],
    [
      'a policy reads another table',
      `create table u (id int); alter table u enable row level security; grant select on t, u to pg_monitor;
      create policy own on u using (id in (select id from t))`,
      'lock t',
      'set role pg_monitor; table u',
      /the policy own on public\.u reads public\.t/,
    ],
    [
      'two insert one key',
      '',
      'insert into t values (5000, 0)',
      'insert into t values (5000, 1)',
      /pid \d+ writes a key .* the unique index public\.t_pkey \(id\)\.$/,
    ],
    [
      'an update makes the same key',
      '',
      'insert into t values (5000, 0)',
      'update t set id = 5000 where id = 2',
      /probably writes a key/,
    ],
  ])('says why: %s', async ([, schema, held, wanted, cause]) => {
    expect(await causeOf(schema, held, wanted)).toMatch(cause);
  });

  test.for([
    ['it names the table', `${CHILD} ${AUDIT}`, 'lock t', 'select * from child, public.t, u'],
    ['it names the table of the row', CHILD, UPDATE, UPDATE],
    [
      'it is cut off',
      CHILD,
      'lock t',
      `insert into child select 2, 2 where 1 > 0 ${' '.repeat(1100)} and exists (table t)`,
    ],
  ])('gives no cause if %s', async ([, schema, held, wanted]) => {
    expect(await causeOf(schema, held, wanted)).toBeNull();
  });

  test('is explained in another database, by a role that may only monitor, and reading that joins no queue', async () => {
    const { stage, server } = world;
    await stage.admin.query(`${CHILD} create role monitor login password 'x' in role pg_monitor`);
    await stage.session('a', 'begin', 'lock t');
    await (await stage.actor('b')).block('insert into child values (2, 2)');
    const { finding, blindSpots } = await answerOf(
      `postgresql://monitor:x@127.0.0.1:${server.port}/postgres?sslmode=disable`,
    );
    expect([finding.cause, blindSpots]).toEqual([expect.stringContaining('child_t_id_fkey'), []]);
  });

  test('has no cause while a catalog that would tell it is locked', async () => {
    const { stage } = world;
    await stage.admin.query(CHILD);
    const a = await stage.session('a', 'begin', 'lock t');
    await (await stage.actor('b')).block('insert into child values (2, 2)');
    await a.run('lock pg_rewrite');
    expect((await answerOf(stage.uri)).finding).toMatchObject({ kind: 'blocked', cause: null });
    await a.run('rollback');
  });
});

test('a cascade through a key with no index is named, and the index that is advised makes it quick', async () => {
  const { stage } = world;
  await stage.admin.query(`
    create table parent (id int primary key); insert into parent select generate_series(1, 3000);
    create table child (p int references parent on delete cascade); set session_replication_role = replica;
    insert into child select 1 + g % 3000 from generate_series(1, 600000) g`);
  const a = (await stage.session('purge', 'begin')).start('delete from parent');
  await sleep(1200);
  const { notices, sqlAlone } = await answerOf(stage.uri, { stuckAfter: 1000 });
  for (const [{ summary }] of [notices, sqlAlone.notices])
    expect(summary).toMatch(/reads all of public\.child, because the foreign key child_p_fkey has no index/);
  expect((await waitgraph(['why', String(a.pid), stage.uri])).stdout).toMatch(
    /Why {2}For each row[^]*CREATE INDEX/,
  );
  await (await stage.actor('web')).block('update parent set id = 1 where id = 1');
  const { finding } = await answerOf(stage.uri);
  expect(finding.cause).toContain('child_p_fkey has no index');

  await stage.admin.query('select pg_cancel_backend($1)', [a.pid]);
  await a.outcome;
  await a.run(
    'rollback',
    ...sqlIn(finding.prevention, /Index the foreign key/),
    'begin',
    'delete from parent',
  );
  const { rows } = await a.client.query(
    "select pg_stat_get_xact_numscans('child_p_idx'::regclass)::int as scans",
  );
  expect(rows[0].scans).toBeGreaterThanOrEqual(3000);
});

test('a long delete whose keys have indexes is blamed on none', async () => {
  const { stage } = world;
  await stage.admin.query(`${CHILD} create index on child (t_id)`);
  const a = await stage.session('purge', 'begin', 'delete from t where id = 2');
  a.start('delete from t where (select count(*) from generate_series(id, 100000)) < 0');
  await sleep(1200);
  expect((await answerOf(stage.uri, { stuckAfter: 1000 })).notices).toMatchObject([
    { kind: 'long-statement', advice: null },
  ]);
});

test('a loader that pauses between statements is at work, and the change that waits for it stands back', async () => {
  const { stage } = world;
  let isOpen = false;
  const [a] = await keepBusy(stage, 1, 'loader', async (actor) => {
    await actor.run(isOpen ? 'update t set v = v + 1 where id = 1' : 'begin');
    isOpen = true;
    await sleep(2);
  });
  await sleep(1200);
  const b = await (await stage.actor('migration')).block('alter table t add column note text');
  const answer = await answerOf(stage.uri);
  for (const [{ summary, remedies, prevention }] of [answer.findings, answer.sqlAlone.findings]) {
    expect(summary).toMatch(/\(loader\) is at work in a transaction for \d+s and blocks/);
    expect(remedies.map(({ action }) => [action.kind, action.pid])).toEqual([
      ['cancel', b.pid],
      ['terminate', a.pid],
    ]);
    expect(prevention).toContain('lock_timeout');
    expect(prevention).not.toContain('idle_in_transaction');
  }
  await stage.admin.query(answer.finding.remedies[0].commands[0].text);
  expect([(await b.outcome).code, a.isBusy]).toEqual(['57014', true]);
});

test('a program that alters a table on its second connection is told to use one, and that works', async () => {
  const { stage } = world;
  const first = await stage.session('installer', 'begin', UPDATE);
  const second = await (await stage.actor('installer')).block('alter table t add column note text');
  const { finding, sqlAlone } = await answerOf(stage.uri);
  expect(finding.hints).toEqual([expect.stringContaining('belong to the same client process')]);
  expect(sqlAlone.findings[0].hints).toEqual([expect.stringContaining('seem to be one client')]);
  expect(finding.prevention).toMatch(/^If one program is on both sides, have installer use one connection/);

  await stage.admin.query('select pg_cancel_backend($1)', [second.pid]);
  await first.run('alter table t add column note text', 'commit');
  expect((await answerOf(stage.uri)).status).toBe('ok');
});

test('two applications on one host are not taken for one client', async () => {
  const { stage } = world;
  await stage.session('report', 'begin', UPDATE);
  await (await stage.actor('migration')).block('alter table t add column note text');
  const [{ hints, prevention }] = (await answerOf(stage.uri)).sqlAlone.findings;
  expect([hints, prevention]).toEqual([[], expect.not.stringContaining('one connection')]);
});
