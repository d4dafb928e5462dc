import { setTimeout as sleep } from 'node:timers/promises';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { LOOK_GAP_MILLIS } from '../../dist/collector/watch/monitor.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import {
  backendOf,
  cpuMillisDuring,
  line,
  MAIN,
  median,
  reapedCpuMillis,
  repeat,
  runNode,
  withServer,
} from './measure.js';

const RUNS = 9;

/** The limits are for a queue whose waiters all conflict. Readers behind an ALTER have one blocker each, and a cheap sweep. */
const QUEUES = {
  exclusive: {
    holder: 'lock table t',
    first: 'begin; lock table t',
    rest: 'begin; lock table t',
    limits: [0.2, 0.5],
  },
  'behind an ALTER': { holder: 'table t', first: 'alter table t add x int', rest: 'table t' },
};

async function snapshots(stage) {
  const { pid } = stage.server.postmaster;
  const before = reapedCpuMillis(pid);
  const runs = await repeat(RUNS, () =>
    runNode([MAIN, 'snapshot', '--format', 'json', stage.uri], { withMemory: true }),
  );
  await sleep(200);
  return {
    blocked: JSON.parse(runs[0].stdout).findings[0].blocked.length,
    serverMillis: (reapedCpuMillis(pid) - before) / RUNS,
    millis: median(runs.map(({ millis }) => millis)) - LOOK_GAP_MILLIS,
    megabytes: median(runs.map(({ megabytes }) => megabytes)),
    kilobytes: runs[0].stdout.length / 1000,
  };
}

function measure(name, { holder, first, rest, limits = [] }) {
  return withServer({ max_connections: 1100, autovacuum: 'off' }, async (stage) => {
    await createTable(stage);
    await stage.session('holder', 'begin', holder);
    await (await stage.actor('waiter')).block(first);
    const sizes = [];
    for (const [from, size] of [
      [1, 100],
      [100, 1000],
    ]) {
      for (let count = from; count < size; count++) (await stage.actor('waiter')).start(rest);
      await stage.untilWaiting('Lock', size);
      // Each waiter checks for a deadlock once, after a second.
      await sleep(3000);
      sizes.push(await snapshots(stage));
      if (sizes.at(-1).blocked !== size)
        throw new Error(`${sizes.at(-1).blocked} of ${size} waiters were found`);
    }
    const [small, large] = sizes;
    const sweeper = await stage.actor('sweeper');
    const sweep = () => sweeper.run('select pid, pg_blocking_pids(pid) from pg_stat_activity');
    const pairs = await withMonitor([stage.uri], {}, async (monitor) => {
      await monitor.next();
      const pid = await backendOf(stage, 'waitgraph');
      return repeat(RUNS, async () => [
        await cpuMillisDuring(pid, () => monitor.next()),
        await cpuMillisDuring(sweeper.pid, sweep),
      ]);
    });
    const [look, swept] = [0, 1].map((index) => median(pairs.map((pair) => pair[index])));
    return [
      line(`1,000 waiters (${name}): server time for a look, to a sweep`, look, swept, 'ms', limits[0]),
      line(
        `1,000 waiters (${name}): server time for a snapshot, to a sweep`,
        large.serverMillis,
        swept,
        'ms',
        limits[1],
      ),
      line(`1,000 to 100 waiters (${name}): time beyond the gap`, large.millis, small.millis, 'ms', 12),
      line(`1,000 to 100 waiters (${name}): memory`, large.megabytes, small.megabytes, 'MB', 12),
      line(`1,000 to 100 waiters (${name}): JSON output`, large.kilobytes, small.kilobytes, 'kB', 12),
    ];
  });
}

export async function run() {
  const lines = [];
  for (const [name, queue] of Object.entries(QUEUES)) lines.push(...(await measure(name, queue)));
  return lines;
}
