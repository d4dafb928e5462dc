import { LOOK_GAP_MILLIS } from '../../dist/collector/watch/monitor.js';
import { POSTGRES_SAMPLES } from '../../dist/samples/postgres-locks.js';
import { line, MAIN, median, repeat, runNode, withServer } from './measure.js';

export const run = () =>
  withServer({}, async (stage) => {
    await POSTGRES_SAMPLES.find(({ name }) => name === 'lock-queue').stage(stage);
    const pairs = await repeat(21, async () => [
      await runNode([MAIN, 'snapshot', stage.uri]),
      await runNode(['-e', '0']),
    ]);
    const [snapshot, bare] = [0, 1].map((index) => median(pairs.map((pair) => pair[index].millis)));
    return [
      line(
        'snapshot of a small queue beyond the gap, to node -e 0',
        snapshot - LOOK_GAP_MILLIS,
        bare,
        'ms',
        6,
      ),
    ];
  });
