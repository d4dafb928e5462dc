import type { ScratchCitus } from './scratch-citus.js';
import { samplesOn, type Sample, type Stage } from './stage.js';

/** Makes the distributed table `t(id, v)`. */
export async function createDistributedTable({ admin }: Stage): Promise<void> {
  await admin.query(`create table t(id int primary key, v int); select create_distributed_table('t', 'id');
    insert into t select g, g from generate_series(1, 1000) g`);
}

/** The ids of the rows of `t` on each worker. */
export async function idsByWorker({ admin }: Stage): Promise<number[][]> {
  const { rows } = await admin.query<{ ids: number[] }>(
    `select array_agg(id order by id) as ids from generate_series(1, 1000) id
      join pg_dist_placement on shardid = get_shard_id_for_distribution_column('t', id) group by groupid order by groupid`,
  );
  return rows.map(({ ids }) => ids);
}

const sample = samplesOn('Citus', async (stage) => {
  await (stage.server as ScratchCitus).distribute(stage.database);
  await createDistributedTable(stage);
});

export const CITUS_SAMPLES: Sample[] = [
  sample(
    'cross-worker',
    'deadlock',
    'two transactions update rows on two workers in opposite order',
    async (stage) => {
      const [first, second] = (await idsByWorker(stage)).map(
        ([id]) => `update t set v = v + 1 where id = ${id}`,
      );
      const a = await stage.session('checkout', 'begin', first!);
      const b = await stage.session('billing', 'begin', second!);
      await a.block(second!);
      await b.block(first!);
      return { a, b };
    },
  ),
];
