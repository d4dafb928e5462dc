import { InputError } from '../../agent/errors.js';
import { listOf } from '../../collector/text/words.js';
import type { Update } from '../../collector/tracker/tracker.js';
import { namedServers } from '../../collector/verdict/verdict.js';
import type { Subscriber } from '../../collector/watch/loop.js';
import { warn } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import { Alerting, type AlertingOptions } from './alerting.js';
import { firstLook } from './failures.js';
import { follow } from './follow.js';
import type { RecordOptions } from './record.js';
import { SideRecording } from './recording.js';
import { withMonitorAndTelemetry } from './telemetry.js';

export type WatchOptions = AlertingOptions & Omit<RecordOptions, 'output'> & { output?: string };

export async function watch(servers: string[], options: WatchOptions): Promise<void> {
  if (options.output === undefined && (options.append || options.overwrite || options.onStuck))
    throw new InputError('--append, --overwrite, --on-stuck and --around need --output');
  const signal = catchEndings();
  await withMonitorAndTelemetry(servers, options, async (monitor, telemetry) => {
    const alerting = await Alerting.open(monitor, options, (line) => process.stdout.write(`${line}\n`));
    try {
      const first = await firstLook(monitor);
      if (!first) return;
      const { output, guard, dryRun } = options;
      const recording = output === undefined ? undefined : new SideRecording({ ...options, output });
      const guarded =
        guard === undefined ? '' : dryRun ? ', with the guard on a dry run' : ', with the guard on';
      warn(`watching ${listOf(namedServers(first.verdict).map(({ server }) => server))}${guarded}`);
      await follow(monitor, [alerting, recording, telemetry, new HiddenSessions()], options, signal);
      recording?.close();
    } finally {
      await alerting.close();
    }
  });
}

/** Nobody reads a report here, so this blind spot is said aloud: the guard leaves such sessions alone. */
class HiddenSessions implements Subscriber {
  trouble: string | undefined;

  add({ verdict }: Update): void {
    const spot = verdict.blindSpots.find(({ lacks }) => lacks === 'activity');
    this.trouble ??= spot && `${spot.what}; ${spot.fix}`;
  }
}
