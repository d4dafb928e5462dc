import { samplesOn, type Actor, type Sample, type Stage } from './stage.js';

export async function createTable(stage: Stage): Promise<void> {
  await stage.admin.query(
    'create table t(id int primary key, v int); insert into t select g, 0 from generate_series(1, 1000) g',
  );
}

/** A sample on PostgreSQL that starts with the table `t`. */
export const sample = samplesOn('PostgreSQL', createTable);

const blocked = async (stage: Stage, application: string, sql: string): Promise<Actor> =>
  (await stage.actor(application)).block(sql);

export const POSTGRES_SAMPLES: Sample[] = [
  sample(
    'lock-queue',
    'blocked',
    'an idle reader blocks an ALTER, and the ALTER blocks every reader',
    async (stage) => ({
      a: await stage.session('report', 'begin', 'select count(*) from t'),
      b: await blocked(stage, 'migration', 'alter table t add column note text'),
      c: await blocked(stage, 'web', 'select * from t where id = 7'),
    }),
  ),

  sample(
    'idle-transaction',
    null,
    'a transaction idles with a lock that nobody wants: no finding',
    async (stage) => ({
      a: await stage.session('report', 'begin', 'select count(*) from t'),
    }),
  ),

  sample(
    'row-lock',
    'blocked',
    'two updates wait for a row that an idle transaction changed',
    async (stage) => ({
      a: await stage.session('batch', 'begin', 'update t set v = 1 where id = 1'),
      b: await blocked(stage, 'web', 'update t set v = 2 where id = 1'),
      c: await blocked(stage, 'web', 'update t set v = 3 where id = 1'),
    }),
  ),

  sample(
    'deadlock',
    'deadlock',
    'two rows updated in opposite order, under a long deadlock_timeout',
    async (stage) => {
      const begin = ["set deadlock_timeout = '1d'", 'begin'];
      const a = await stage.session('billing', ...begin, 'update t set v = 1 where id = 1');
      const b = await stage.session('shipping', ...begin, 'update t set v = 2 where id in (2, 3)');
      await a.block('update t set v = 1 where id = 2');
      await b.block('update t set v = 2 where id = 1');
      return { a, b, c: await blocked(stage, 'web', 'update t set v = 3 where id = 3') };
    },
  ),

  sample('prepared', 'blocked', 'a forgotten prepared transaction holds a table', async (stage) => {
    await (
      await stage.session('coordinator', 'begin', 'lock table t', "prepare transaction 'order-1041'")
    ).client.end();
    return { a: await blocked(stage, 'web', 'select count(*) from t') };
  }),

  sample('advisory', 'blocked', 'an idle session holds an advisory lock', async (stage) => ({
    a: await stage.session('scheduler', 'select pg_advisory_lock(-42)'),
    b: await blocked(stage, 'scheduler', 'select pg_advisory_lock(-42)'),
  })),

  sample(
    'concurrent-index',
    'blocked',
    'CREATE INDEX CONCURRENTLY waits for an old snapshot',
    async (stage) => ({
      a: await stage.session('report', 'begin isolation level repeatable read', 'select 1'),
      b: await blocked(stage, 'migration', 'create index concurrently on t(v)'),
    }),
  ),
];
