import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { Judge } from '../../../dist/collector/verdict/judge.js';
import { judgeLooks } from '../../../dist/samples/capture.js';
import { usePostgres, watch, withoutHost } from '../../support/servers.js';

const world = usePostgres({ max_connections: 100, fsync: 'on', deadlock_timeout: '1s' });

test(
  '24 pgbench clients on scale 1 are never stuck in 500 looks',
  { timeout: 600_000 },
  async ({ onTestFinished }) => {
    const pgbench = (...args) =>
      spawn(join(world.server.programs, 'pgbench'), [...args, world.stage.uri], { stdio: 'ignore' });
    expect(await once(pgbench('-i', '-s', '1'), 'exit')).toEqual([0, null]);
    const load = pgbench('-c', '24', '-T', '600');
    onTestFinished(() => void load.kill());
    let crowdedLooks = 0;
    await watch(world.stage.uri, async (monitor) => {
      const remote = new Judge();
      for (let looks = 0; looks < 500; looks++, await sleep(process.env.FULL_GAP ? 500 : 10)) {
        const verdict = await monitor.next();
        const views = [verdict, remote.next(withoutHost(monitor.looks.at(-1))), judgeLooks(monitor.looks)];
        expect(
          views.flatMap(({ findings }) =>
            findings.filter(({ stuck }) => stuck).map(({ summary }) => summary),
          ),
        ).toEqual([]);
        if (verdict.waiting > 5) crowdedLooks++;
      }
    });
    expect([load.exitCode, crowdedLooks > 100]).toEqual([null, true]);
  },
);
