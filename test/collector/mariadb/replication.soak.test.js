import { describe, expect, onTestFinished, test } from 'vitest';
import { MariadbStage } from '../../../dist/samples/mariadb-stage.js';
import { ScratchMariadb } from '../../../dist/samples/scratch-mariadb.js';
import { blocked } from '../../support/answers.js';
import { play, quickSnapshot, SET_UPS, useMariadb } from '../../support/mariadb.js';
import { shapes } from '../../support/servers.js';

describe.for(['default settings', 'the instrument'])('with %s', (setUp) => {
  const world = useMariadb({
    ...SET_UPS[setUp],
    'log-bin': 'log',
    'server-id': 1,
    'rpl-semi-sync-master-timeout': 600_000,
  });

  test("a replica's applier waits behind a reader", async () => {
    const server = new ScratchMariadb(world.server.programs, { ...SET_UPS[setUp], 'server-id': 2 });
    onTestFinished(() => server.remove());
    await server.start();
    const replica = await MariadbStage.open(server, 'own');
    const [{ File, Position }] = await world.stage.rows('SHOW MASTER STATUS');
    await replica.admin
      .query(`CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = ${world.server.port}, MASTER_USER = 'root',
      MASTER_PASSWORD = '${world.server.password}', MASTER_LOG_FILE = '${File}', MASTER_LOG_POS = ${Position}; START SLAVE`);
    const primary = await MariadbStage.open(world.server, 'copied');
    await primary.admin.query('CREATE TABLE t (id int)');
    const columns = "SELECT 1 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = 'copied'";
    await expect.poll(() => replica.rows(columns)).toHaveLength(1);
    const actors = await play(replica, ['a BEGIN', 'a SELECT * FROM copied.t']);
    await primary.admin.query('ALTER TABLE t ADD note int');
    await expect
      .poll(() =>
        replica.rows("SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE LIKE '%metadata lock'"),
      )
      .toHaveLength(1);
    Object.assign(actors, await play(replica, ['c SELECT * FROM copied.t']));

    const verdict = await quickSnapshot(replica.uri);
    expect(shapes(verdict, actors)).toEqual(blocked(['a'], ['c', 'replica applier']));
    const { remedies } = verdict.findings[0];
    expect(remedies.flatMap(({ actions }) => actions)).toMatchObject([
      { kind: 'terminate', pid: actors.a.pid },
    ]);
    await replica.admin.query(remedies[0].commands[0].text);
    expect(await actors.c.outcome).toBeNull();
    await expect.poll(() => replica.rows(columns)).toHaveLength(2);
  });

  test.for(['AFTER_COMMIT', 'AFTER_SYNC'])(
    'commits wait for a semi-synchronous replica, %s',
    async (point) => {
      const { stage } = world;
      await stage.admin.query(
        `SET GLOBAL rpl_semi_sync_master_wait_point = ${point}, GLOBAL rpl_semi_sync_master_enabled = ON`,
      );
      const actors = await play(stage, ['a UPDATE orders SET total = 1 WHERE id = 1']);
      actors.b = (await stage.session()).start('UPDATE orders SET total = 1 WHERE id = 5');
      await expect
        .poll(() =>
          stage.rows("SELECT 1 FROM information_schema.PROCESSLIST WHERE STATE RLIKE '^commit|semi-sync'"),
        )
        .toHaveLength(2);
      const verdict = await quickSnapshot(stage.uri);
      await stage.admin.query('SET GLOBAL rpl_semi_sync_master_enabled = OFF');
      expect(shapes(verdict, actors)).toEqual(blocked(['standby'], ['a', 'b']));
      expect(verdict.findings[0].remedies).toMatchObject([
        { title: expect.stringContaining('rpl_semi_sync_master_enabled = OFF'), frees: 2 },
      ]);
      expect(await Promise.all([actors.a.outcome, actors.b.outcome])).toEqual([null, null]);
    },
  );
});
