import { expect, test } from 'vitest';
import { startUnconfirmingConsumer } from '../../../dist/samples/programs.js';
import { answerOf } from '../../support/advice.js';
import { usePostgres } from '../../support/servers.js';

const world = usePostgres({ wal_level: 'logical', synchronous_commit: 'off' });

test('a slot whose consumer is connected, but confirms nothing, holds back the catalogs once it is far behind', async () => {
  const { stage } = world;
  const repeat = (times, sql) =>
    stage.admin.query(`do $$ begin for n in 1..${times} loop ${sql}; commit; end loop; end $$`);
  const notices = async () => (await answerOf(stage.uri)).notices;
  await stage.admin.query('create publication feed');
  await startUnconfirmingConsumer(stage);
  const columns = Array.from({ length: 1500 }, (_, index) => `c${index} int`);
  await repeat(12, `create table wide (${columns}); drop table wide`);
  await stage.until("select where pg_stat_get_dead_tuples('pg_attribute'::regclass) > 10000");
  await repeat(10_000, 'perform txid_current()');
  expect(await notices()).toEqual([]);

  await repeat(500_000, 'perform txid_current()');
  expect(await notices()).toMatchObject([
    {
      kind: 'held-back-vacuum',
      summary: expect.stringMatching(/^Replication slot feed .* Table pg_catalog\.pg_attribute /),
    },
  ]);
});
