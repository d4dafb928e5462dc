import { LOOK_GAP_MILLIS } from '../../dist/collector/watch/monitor.js';
import { POOL_SAMPLES, PooledStage } from '../../dist/samples/pools.js';
import { line, MAIN, median, reapedCpuMillis, repeat, runNode, withServer } from './measure.js';

const RUNS = 3;
const WHAT = 'Snapshot with 5,000 to 500 clients queued in PgBouncer';

/** Two poolers stand side by side, so that their runs take turns and share whatever else the machine does. */
export async function run() {
  const skipped = POOL_SAMPLES[0].obstacle();
  if (skipped) return [{ what: WHAT, skipped }];
  return withServer({}, async (stage) => {
    const snapshots = [];
    for (const size of [5000, 500]) {
      const pool = await PooledStage.open(stage, {
        pgbouncer: { max_client_conn: 5100, query_wait_timeout: 0 },
      });
      for (const application of ['first', 'second']) await pool.session(application, ['begin']);
      await pool.queue(size, 'checkout');
      snapshots.push(async function snapshot(tries = 3) {
        const before = reapedCpuMillis(process.pid);
        const { stdout, millis } = await runNode([MAIN, 'snapshot', stage.uri, pool.pooler.consoleUri]);
        // On a loaded machine a look can miss its deadline.
        if (stdout.startsWith('UNSURE') && tries > 1) return snapshot(tries - 1);
        if (!stdout.replace(/\s+/g, ' ').includes(`blocks ${size} clients`)) throw new Error(stdout);
        const ownMillis = reapedCpuMillis(process.pid) - before + LOOK_GAP_MILLIS;
        return { millis, ownMillis, lines: stdout.split('\n').length };
      });
    }
    const pairs = await repeat(RUNS, async () => [await snapshots[0](), await snapshots[1]()]);
    const both = (part) => [0, 1].map((index) => median(pairs.map((pair) => pair[index][part])));
    return [
      line(`${WHAT}: time`, ...both('millis'), 'ms', 2),
      line(`${WHAT}: processor time plus the gap`, ...both('ownMillis'), 'ms', 2),
      line(`${WHAT}: output`, ...both('lines'), 'lines', 1.1),
    ];
  });
}
