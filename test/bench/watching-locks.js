import { WatchLoop } from '../../dist/collector/watch/loop.js';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { beside } from './many-locks.js';
import { backendOf, cpuMillis, line } from './measure.js';

/** From the end of one read of the lock table to the end of the next. */
const watching = (stage, which) =>
  withMonitor([stage.uri], {}, async (monitor) => {
    const readAt = ({ instances }) => instances[0].lockSummary.readAt;
    const first = readAt(await monitor.next());
    const pid = await backendOf(stage, 'waitgraph');
    const [before, started] = [cpuMillis(pid), performance.now()];
    for await (const verdict of new WatchLoop(monitor).verdicts()) if (readAt(verdict) !== first) break;
    const share = ((cpuMillis(pid) - before) * 1000) / (performance.now() - started);
    return line(`Watching 1,000,000 locks ${which}: server time, to one core`, share, 1000, 'ms/s', 0.01);
  });

export async function run() {
  const lines = [];
  await beside(1_000_000, true, (one) =>
    beside(1_000_000, false, async (other) =>
      lines.push(...(await Promise.all([watching(one, 'with a waiter'), watching(other, 'with no waiter')]))),
    ),
  );
  return lines;
}
