import { setTimeout as sleep } from 'node:timers/promises';
import { Recorder } from '../../collector/recording/recorder.js';
import { Writer } from '../../collector/recording/writer.js';
import type { LiveTelemetry } from '../../collector/telemetry/live.js';
import { duration } from '../../collector/text/words.js';
import { namedServers, type Verdict } from '../../collector/verdict/verdict.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { LOOK_GAP_MILLIS, type Monitor } from '../../collector/watch/monitor.js';
import type { ProbeFeed } from '../../collector/watch/probe-feed.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { EXIT, warn } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import { isHopeless, sawAServer, warnOfFailures } from './failures.js';
import { withProbes, type ProbingOptions } from './probing.js';
import { withTelemetry, type TelemetryOptions } from './telemetry.js';

export interface RecordOptions extends TelemetryOptions, ProbingOptions, HostOptions {
  output: string;
  append?: boolean;
  overwrite?: boolean;
  for?: number;
  onStuck?: boolean;
  around?: number;
  maxSize: number;
  maxAge: number;
  interval: number;
  stuckAfter: number;
}

interface Parts {
  monitor: Monitor;
  telemetry: LiveTelemetry | undefined;
  probes: ProbeFeed | undefined;
}

const AROUND_MILLIS = 120_000;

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
  first: Verdict,
  { monitor, telemetry, probes }: Parts,
  options: RecordOptions,
  signal: AbortSignal,
): Promise<void> {
  const { output, keepLiterals } = options;

  const writer = new Writer(output, {
    existing: options.append ? 'append' : options.overwrite ? 'overwrite' : undefined,
    maxBytes: options.maxSize,
    maxAgeMillis: options.maxAge,
  });
  const aroundMillis = options.onStuck ? (options.around ?? AROUND_MILLIS) : undefined;
  const recorder = new Recorder(writer, { keepLiterals, aroundMillis });
  const tellNews = newsTeller([telemetry, probes]);
  const keepEvents = (): void => {
    const events = probes?.take() ?? [];
    recorder.addEvents(events, Date.now());
    telemetry?.addEvents(events);
  };
  const deadline = performance.now() + (options.for ?? Infinity);
  let sawServer = false;
  warn(
    `recording to ${output}${aroundMillis ? `, ${duration(aroundMillis)} either side of anything stuck` : ''}`,
  );
  for (let verdict = first; ; verdict = await monitor.next()) {
    recorder.add(monitor.looks.at(-1)!, verdict);
    telemetry?.add(verdict);
    keepEvents();
    tellNews(verdict);
    sawServer ||= sawAServer(verdict);
    const left = deadline - performance.now();
    const pause = Math.max(LOOK_GAP_MILLIS, Math.min(left, verdict.confirmed ? options.interval : 0));
    if ((left <= 0 && verdict.confirmed) || !(await sleep(pause, true, { signal }).catch(() => false))) break;
  }
  await probes?.close();
  keepEvents();
  writer.close();
  // A signal is how a recording is meant to end.
  process.exitCode = sawServer ? EXIT.worked : EXIT.failed;
  warn(`stopped recording to ${output}${sawServer ? '' : '; no server was ever seen'}`);
}

/** Says each thing once, when it begins. */
function newsTeller(parts: ({ trouble: string | undefined } | undefined)[]): (verdict: Verdict) => void {
  let known = new Set<string>();
  let failing = '';
  let troubles: (string | undefined)[] = [];
  return (verdict) => {
    const stuck = verdict.findings.filter(({ stuck, kind }) => stuck || kind === 'deadlock');
    for (const { key, kind, summary } of stuck)
      if (!known.has(key)) warn(`${new Date(verdict.takenAt).toISOString()} ${kind}: ${summary}`);
    known = new Set(stuck.map(({ key }) => key));
    const failed = namedServers(verdict)
      .flatMap(({ server, failure }) => (failure ? server : []))
      .join();
    if (failed !== failing) warnOfFailures(verdict);
    failing = failed;
    for (const [index, part] of parts.entries()) if (part?.trouble && !troubles[index]) warn(part.trouble);
    troubles = parts.map((part) => part?.trouble);
  };
}
