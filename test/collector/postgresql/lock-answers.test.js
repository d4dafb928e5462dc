import { expect, test } from 'vitest';
import { conflicts, LOCK_MODES } from '../../../dist/collector/engines/postgresql/lock-modes.js';
import { usePostgres, watch } from '../../support/servers.js';

const world = usePostgres();
const inSql = (mode) => mode.replace(/Lock$/, '').replace(/\B([A-Z])/g, ' $1');

test("the conflict table is the server's", async () => {
  await world.stage.admin.query('create table t()');
  const [a, b] = [await world.stage.actor('a'), await world.stage.actor('b')];
  for (const held of LOCK_MODES) {
    for (const wanted of LOCK_MODES) {
      await a.run('begin', `lock t in ${inSql(held)} mode`);
      const refused = (await b.start(`begin; lock t in ${inSql(wanted)} mode nowait`).outcome) !== null;
      expect([held, wanted, conflicts(held, wanted)]).toEqual([held, wanted, refused]);
      await Promise.all([a.run('rollback'), b.run('rollback')]);
    }
  }
});

test('an answer about a later wait is not taken for one about the wait that was seen', async () => {
  const { stage } = world;
  await stage.admin.query('create table t()');
  const a = await stage.session('a', 'begin', 'lock t');
  const b = await (await stage.actor('b')).block('table t');
  await watch(stage.uri, async (monitor) => {
    const { instances } = await monitor.next();
    const ask = () => monitor.agents[0].askBlockers(instances[0].server, [b.pid]);
    expect(await ask()).toEqual({ [b.pid]: [a.pid] });
    await stage.admin.query(`select pg_cancel_backend(${b.pid})`);
    await b.outcome;
    await b.block('table t');
    expect(await ask()).toEqual({ [b.pid]: [] });
  });
});
