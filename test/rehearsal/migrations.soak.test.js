/** What `rehearse` says of a statement, against a real reader and writer that meet its lock. */
import { expect, test } from 'vitest';
import { useVenue } from '../support/rehearsals.js';

const world = useVenue(`
  create table parent (id int primary key); insert into parent values (1);
  create table t (id serial primary key, v int default 1, name varchar(10), p_id int references parent);
  insert into t (v) values (1), (2); create index t_v on t (v);
  alter table t add constraint later check (v > 0) not valid;
  create table p (k int) partition by list (k); create table p1 partition of p for values in (1); create table loose (k int);
  create view w as select id from t; create materialized view m as select id from t; create unique index on m (id);
  create function noop() returns trigger language plpgsql as 'begin return new; end';
  create trigger old before insert on t for each row execute function noop(); create policy mine on t using (true);`);

const WORK = {
  t: ['select from t where id = 1', 'insert into t (v) values (3)'],
  parent: ['select from parent', 'insert into parent values (9)'],
  p: ['select from only p', 'delete from only p'],
  w: ['select from w'],
  m: ['select from m'],
};

/** The statement, the relation that others use, and what is done to any table meanwhile. */
const MIGRATIONS = [
  ['alter table t add column note text', 't'],
  ["alter table t add column note text not null default 'none'", 't'],
  ['alter table t add column luck float default random()', 't', 'rewrites'],
  ['alter table t add column n bigserial', 't', 'rewrites'],
  ['alter table t add column twice int generated always as (2 * v) stored', 't', 'rewrites'],
  ['alter table t drop column name', 't'],
  ['alter table t rename column name to title', 't'],
  ['alter table t alter v type bigint', 't', 'rewrites'],
  ['alter table t alter name type varchar(20)', 't'],
  ['alter table t alter v set not null', 't', 'scans'],
  ['alter table t alter v set default 2', 't'],
  ['alter table t alter v set statistics 500', 't'],
  ['alter table t set (fillfactor = 80)', 't'],
  ['alter table t add check (v < 100)', 't', 'scans'],
  ['alter table t add check (v < 100) not valid', 't'],
  ['alter table t validate constraint later', 't', 'scans'],
  ['alter table t drop constraint later', 't'],
  ['alter table t add unique (v)', 't', 'scans'],
  ['alter table t add foreign key (p_id) references parent', 'parent', 'scans'],
  ['alter table t add foreign key (p_id) references parent not valid', 't'],
  ['alter table t drop constraint t_p_id_fkey', 'parent'],
  ['alter table t enable row level security', 't'],
  ['alter table t disable trigger old', 't'],
  ['alter table t replica identity full', 't'],
  ['alter table t set unlogged', 't', 'rewrites'],
  ['create index on t (name)', 't', 'scans'],
  ['create index concurrently on t (name)', 't', 'scans'],
  ['drop index t_v', 't'],
  ['drop index concurrently t_v', 't'],
  ['alter index t_v rename to t_value', 't'],
  ['reindex index t_v', 't', 'scans'],
  ['reindex table concurrently t', 't', 'scans'],
  ['cluster t using t_v', 't', 'rewrites'],
  ['vacuum t', 't', 'scans'],
  ['vacuum full t', 't', 'rewrites'],
  ['analyze t', 't'],
  ['truncate t', 't'],
  ["comment on table t is 'x'", 't'],
  ['grant select on t to public', 't'],
  ['create trigger new before update on t for each row execute function noop()', 't'],
  ['drop trigger old on t', 't'],
  ['drop policy mine on t', 't'],
  ['create table child (p_id int references parent)', 'parent'],
  ['create table p2 partition of p for values in (2)', 'p'],
  ['alter table p attach partition loose for values in (3)', 'p', 'scans'],
  ['alter table p detach partition p1', 'p'],
  ['drop table p1', 'p'],
  ['create or replace view w as select id, v from t', 'w'],
  ['refresh materialized view m', 'm', 'rewrites'],
  ['refresh materialized view concurrently m', 'm', 'scans'],
  ['alter sequence t_id_seq increment by 2', 't'],
  ['update t set v = 5 where id = 2', 't'],
  ['update t set v = 5', 't', 'scans'],
];

test.for(MIGRATIONS)('%s', async ([sql, relation, work]) => {
  const [{ locks }] = (await world.rehearse(sql)).statements;
  const own = locks.filter(({ object }) => new RegExp(` public\\.${relation}(_id_seq)?$`).test(object));
  const said = [own.some(({ stopsReads }) => stopsReads), own.some(({ stopsWrites }) => stopsWrites)];

  await world.venue.rebuild();
  const { stage } = world.venue;
  const migration = await stage.session('migration', 'begin');
  if ((await migration.start(sql).outcome)?.code === '25001') {
    // It cannot be kept in a transaction. It is kept waiting instead, by a lock that stops neither reader nor writer.
    await stage.session('keeper', 'begin', `lock ${relation} in share update exclusive mode`);
    await (await migration.run('rollback')).block(sql);
  } else expect(await migration.outcome).toBeNull();
  const blocked = [];
  for (const other of WORK[relation]) blocked.push((await (await stage.actor('web')).attempt(other)).isBusy);
  expect(said.slice(0, blocked.length)).toEqual(blocked);

  const kinds = locks.flatMap(({ meanwhile }) => meanwhile.map(({ kind }) => kind));
  expect(['rewrites', 'scans'].find((kind) => kinds.includes(kind))).toBe(work);
});
