import type { Update } from '../../collector/tracker/tracker.js';
import { isSerious } from '../../collector/verdict/verdict.js';
import type { Subscriber } from '../../collector/watch/loop.js';
import { warn } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import { firstLook } from './failures.js';
import { follow, type FollowOptions } from './follow.js';
import { withProbes, type ProbingOptions } from './probing.js';
import { startRecorder, type RecordingOptions } from './recording.js';
import { withMonitorAndTelemetry } from './telemetry.js';

export type RecordOptions = RecordingOptions & ProbingOptions & FollowOptions;

export async function record(servers: string[], options: RecordOptions): Promise<void> {
  const signal = catchEndings();
  await withMonitorAndTelemetry(servers, options, async (monitor, telemetry) => {
    // Before the file is touched, so that a mistyped password costs no earlier recording.
    if (!(await firstLook(monitor))) return;
    await withProbes(monitor, options, async (probes) => {
      const recorder = startRecorder(options);
      const recording: Subscriber = {
        add: ({ look, verdict }) => recorder.add(look, verdict),
        addEvents: (events) => recorder.addEvents(events, Date.now()),
      };
      const subscribers = [recording, telemetry, { add: tellStuck }];
      const sawServer = await follow(monitor, subscribers, options, signal, probes);
      recorder.close();
      warn(`stopped recording to ${options.output}${sawServer ? '' : '; no server was ever seen'}`);
    });
  });
}

function tellStuck({ changes, verdict }: Update): void {
  for (const { incident, isNewSeverity } of changes) {
    const { kind, summary } = incident.finding;
    if (isNewSeverity && isSerious(incident.finding))
      warn(`${new Date(verdict.takenAt).toISOString()} ${kind}: ${summary}`);
  }
}
