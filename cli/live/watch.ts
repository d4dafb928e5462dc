import { InputError } from '../../agent/errors.js';
import type { LiveTelemetry } from '../../collector/telemetry/live.js';
import { listOf } from '../../collector/text/words.js';
import { namedServers, type LinkedVerdict } from '../../collector/verdict/verdict.js';
import { WatchLoop } from '../../collector/watch/loop.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import { isHopeless, sawAServer } from '../../collector/verdict/reach.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { EXIT, warn } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import { troubleTeller, warnOfFailures } from './failures.js';
import type { RecordOptions } from './record.js';
import { SideRecording } from './recording.js';
import { Sentry, type SentryOptions } from './alerting.js';
import { withTelemetry } from './telemetry.js';

export type WatchOptions = SentryOptions & Omit<RecordOptions, 'output'> & { output?: string };

export async function watch(servers: string[], options: WatchOptions): Promise<void> {
  if (options.output === undefined && (options.append || options.overwrite || options.onStuck))
    throw new InputError('--append, --overwrite, --on-stuck and --around need --output');
  const signal = catchEndings();
  await withTelemetry(options, (telemetry) =>
    withMonitor(servers, options, async (monitor) => {
      const sentry = await Sentry.open(monitor, options, (line) => process.stdout.write(`${line}\n`));
      try {
        // A signal is how a watch is meant to end.
        process.exitCode = await standWatch({ monitor, sentry, telemetry }, options, signal);
      } finally {
        await sentry.close();
      }
    }),
  );
}

async function standWatch(
  { monitor, sentry, telemetry }: { monitor: Monitor; sentry: Sentry; telemetry: LiveTelemetry | undefined },
  options: WatchOptions,
  signal: AbortSignal,
): Promise<number> {
  const first = await monitor.next();
  if (isHopeless(first)) {
    warnOfFailures(first);
    return EXIT.failed;
  }
  const { output, guard, dryRun } = options;
  const recording = output === undefined ? undefined : new SideRecording({ ...options, output });
  const guarded = guard === undefined ? '' : dryRun ? ', with the guard on a dry run' : ', with the guard on';
  warn(`watching ${listOf(namedServers(first).map(({ server }) => server))}${guarded}`);

  const tellTrouble = troubleTeller([telemetry, recording, new HiddenSessions(monitor)]);
  let sawServer = false;
  const keep = async (verdict: LinkedVerdict): Promise<void> => {
    await sentry.add(verdict);
    recording?.add(monitor.looks.at(-1)!, verdict);
    telemetry?.add(verdict);
    tellTrouble(verdict);
    sawServer ||= sawAServer(verdict);
  };
  await keep(first);
  for await (const verdict of new WatchLoop(monitor, options.interval).verdicts(signal, options.for))
    await keep(verdict);
  recording?.close();
  return sawServer ? EXIT.worked : EXIT.failed;
}

/** Nobody reads a report here, so this blind spot is said aloud: the guard leaves such sessions alone. */
class HiddenSessions {
  private first: string | undefined;

  constructor(private readonly monitor: Monitor) {}

  get trouble(): string | undefined {
    const spot = this.monitor.latest?.blindSpots.find(({ lacks }) => lacks === 'activity');
    return (this.first ??= spot && `${spot.what}; ${spot.fix}`);
  }
}
