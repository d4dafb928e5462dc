import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { PooledStage } from '../../dist/samples/pools.js';
import { findPgBouncer } from '../../dist/samples/scratch-pgbouncer.js';
import { skipUnless, usePostgres, watch } from '../support/servers.js';

const world = usePostgres({ max_connections: 50 });
const PATIENT = { timeout: 30_000 };

skipUnless(findPgBouncer(), 'not installed: pgbouncer');

const LOOKS = Number(process.env.POOL_LOOKS ?? 40);
test(
  `a healthy pgbench through a small pool is never stuck in ${LOOKS} looks`,
  { timeout: 60_000 + LOOKS * 1000 },
  async () => {
    const { pooler } = await PooledStage.open(world.stage, { pgbouncer: { default_pool_size: 3 } });
    const pgbench = (...args) => spawn(join(world.server.programs, 'pgbench'), args, { stdio: 'ignore' });
    await once(pgbench('-i', world.stage.uri), 'exit');
    const load = pgbench('-n', '-c', '16', '-T', '3000', pooler.uri(world.stage.database));
    onTestFinished(() => load.kill());
    let looksWithQueue = 0;
    await watch(world.stage.uris, async (monitor) => {
      await expect
        .poll(async () => (await monitor.next()).instances[1].pooler?.pools[0]?.queue.length ?? 0, PATIENT)
        .toBeGreaterThan(0);
      for (let look = 0; look < LOOKS; look++) {
        await world.stage.admin.query(`select pg_sleep(${process.env.FULL_GAP ? 0.5 : 0.05})`);
        const { findings, instances } = await monitor.next();
        expect(
          findings.filter(({ kind, stuck }) => stuck || kind === 'deadlock').map(({ summary }) => summary),
        ).toEqual([]);
        looksWithQueue += Number(instances[1].pooler?.pools[0]?.queue.length > 0);
      }
    });
    expect(looksWithQueue).toBeGreaterThan(LOOKS / 2);
  },
);
