import { type Command } from 'commander';
import type { LiveTelemetry } from '../../collector/telemetry/live.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import { isHopeless, sawAServer } from '../../collector/watch/reach.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { loadDashboard } from '../io/dashboard.js';
import { EXIT, hasTerminal, warn } from '../io/process.js';
import { catchEndings } from '../io/terminal.js';
import { warnOfFailures } from '../live/failures.js';
import { withProbes, type ProbingOptions } from '../live/probing.js';
import { withTelemetry, type TelemetryOptions } from '../live/telemetry.js';
import {
  ascii,
  interval,
  keepLiterals,
  otlp,
  SERVERS,
  stuckAfter,
  withProbeOptions,
} from '../options/common.js';
import { hostOptions } from '../options/hosts.js';
import { snapshot } from './snapshot.js';

export interface TopOptions extends ProbingOptions, TelemetryOptions, HostOptions {
  interval: number;
  stuckAfter: number;
  ascii: boolean;
}

export function addTop(program: Command): void {
  withProbeOptions(hostOptions(program.command('top', { isDefault: true })))
    .description('watch live (the default command)')
    .argument('[server...]', SERVERS)
    .addOption(interval())
    .addOption(stuckAfter())
    .addOption(ascii())
    .addOption(otlp())
    .addOption(keepLiterals('in what is saved or sent'))
    .action(top);
}

async function top(servers: string[], options: TopOptions): Promise<void> {
  if (!hasTerminal()) {
    warn('there is no terminal for the dashboard, so here is one snapshot');
    return snapshot(servers, { ...options, format: 'text' });
  }
  const watch = async (monitor: Monitor, telemetry: LiveTelemetry | undefined): Promise<void> => {
    const [first, runDashboard] = await Promise.all([monitor.next(), loadDashboard()]);
    const last = isHopeless(first)
      ? first
      : await withProbes(monitor, options, (probes) =>
          runDashboard({
            first,
            monitor,
            probes,
            telemetry,
            keepLiterals: options.keepLiterals,
            intervalMillis: options.interval,
            ascii: options.ascii,
            signal: catchEndings(),
          }),
        );
    if ([first, last].some(sawAServer)) return;
    warnOfFailures(last);
    process.exitCode ??= EXIT.failed;
  };
  await withTelemetry(options, (telemetry) =>
    withMonitor(servers, options, (monitor) => watch(monitor, telemetry)),
  );
}
