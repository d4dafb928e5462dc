import type { LiveTelemetry } from '../../collector/telemetry/live.js';
import { isSerious, type LinkedVerdict } from '../../collector/verdict/verdict.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { Incidents, type IncidentChange } from '../../collector/tracker/incidents.js';
import { WatchLoop } from '../../collector/watch/loop.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import type { ProbeFeed } from '../../collector/watch/probe-feed.js';
import { isHopeless, sawAServer } from '../../collector/verdict/reach.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { EXIT, warn } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import { troubleTeller, warnOfFailures } from './failures.js';
import { withProbes, type ProbingOptions } from './probing.js';
import { openRecording, type RecordingOptions } from './recording.js';
import { withTelemetry, type TelemetryOptions } from './telemetry.js';

export interface RecordOptions extends RecordingOptions, TelemetryOptions, ProbingOptions, HostOptions {
  for?: number;
  interval: number;
  stuckAfter: number;
}

interface Parts {
  monitor: Monitor;
  telemetry: LiveTelemetry | undefined;
  probes: ProbeFeed | undefined;
}

export async function record(servers: string[], options: RecordOptions): Promise<void> {
  const signal = catchEndings();
  await withTelemetry(options, (telemetry) =>
    withMonitor(servers, options, async (monitor) => {
      // Before the file is touched, so that a mistyped password costs no earlier recording.
      const first = await monitor.next();
      if (!isHopeless(first))
        return withProbes(monitor, options, (probes) =>
          recordFrom(first, { monitor, telemetry, probes }, options, signal),
        );
      warnOfFailures(first);
      process.exitCode = EXIT.failed;
    }),
  );
}

async function recordFrom(
  first: LinkedVerdict,
  { monitor, telemetry, probes }: Parts,
  options: RecordOptions,
  signal: AbortSignal,
): Promise<void> {
  const recorder = openRecording(options);
  const incidents = new Incidents();
  const tellTrouble = troubleTeller([telemetry, probes]);
  const keepEvents = (): void => {
    const events = probes?.take() ?? [];
    recorder.addEvents(events, Date.now());
    telemetry?.addEvents(events);
  };
  let sawServer = false;
  const keep = (verdict: LinkedVerdict): void => {
    recorder.add(monitor.looks.at(-1)!, verdict);
    telemetry?.add(verdict);
    keepEvents();
    incidents.next(verdict).forEach(tellIfStuck);
    tellTrouble(verdict);
    sawServer ||= sawAServer(verdict);
  };
  keep(first);
  for await (const verdict of new WatchLoop(monitor, options.interval).verdicts(signal, options.for))
    keep(verdict);
  await probes?.close();
  keepEvents();
  recorder.close();
  // A signal is how a recording is meant to end.
  process.exitCode = sawServer ? EXIT.worked : EXIT.failed;
  warn(`stopped recording to ${options.output}${sawServer ? '' : '; no server was ever seen'}`);
}

function tellIfStuck({ incident: { finding, verdict }, isNewSeverity }: IncidentChange): void {
  const { kind, summary } = finding;
  if (isNewSeverity && isSerious(finding))
    warn(`${new Date(verdict.takenAt).toISOString()} ${kind}: ${summary}`);
}
