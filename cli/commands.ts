import { InputError } from '../agent/errors.js';
import type { Instance } from '../agent/observation/types.js';
import type { LiveTelemetry } from '../collector/telemetry/live.js';
import { namedServers, type Verdict } from '../collector/verdict/verdict.js';
import type { Monitor } from '../collector/watch/monitor.js';
import { loadDashboard } from './dashboard.js';
import type { HostOptions } from './host-options.js';
import { withProbes, type ProbingOptions } from './probing.js';
import { EXIT, hasTerminal, warn } from './process.js';
import { withTelemetry, type TelemetryOptions } from './telemetry.js';
import { catchEndings } from './terminal.js';
import { withMonitor } from './with-monitor.js';
import type * as Reports from '../tui/reports/formats.js';

export interface TopOptions extends ProbingOptions, TelemetryOptions, HostOptions {
  interval: number;
  stuckAfter: number;
  ascii: boolean;
}

interface SnapshotOptions extends Reports.ReportOptions, TelemetryOptions, HostOptions {
  stuckAfter: number;
  failOn?: 'stuck' | 'deadlock';
  from?: string;
  at?: string;
  plan?: string;
}

/** The titles of a sick server count as a sight of it, but not those of one that turned us away. */
const wasSeen = ({ source, failure }: Instance): boolean => source !== 'none' && failure !== 'rejected';

export const sawAServer = (verdict: Verdict): boolean => namedServers(verdict).some(wasSeen);

/** A sick server may recover while we watch; a wrong password will not. */
export const isHopeless = (verdict: Verdict): boolean =>
  namedServers(verdict).every(({ failure }) => failure === 'rejected');

export function warnOfFailures(verdict: Verdict): void {
  for (const { server, failure, blindSpots } of namedServers(verdict)) {
    if (failure) warn(`${server}: ${blindSpots[0]!.what.replace(/; showing.*/, '')}; ${blindSpots[0]!.fix}`);
  }
}

const loadReports = (): Promise<typeof Reports> => import('../tui/reports/formats.js');

async function verdictFor(servers: string[], options: SnapshotOptions): Promise<Verdict> {
  const { from, at, stuckAfter } = options;
  if (from !== undefined) {
    if (servers.length > 0) throw new InputError('give either servers or --from, not both');
    return (await import('./replay.js')).recordedVerdict(from, at, stuckAfter);
  }
  if (at !== undefined) throw new InputError('--at needs --from, with a recording');
  return withTelemetry(options, async (telemetry) => {
    const verdict = await withMonitor(servers, options, (monitor) => monitor.snapshot(loadReports));
    telemetry?.add(verdict);
    return verdict;
  });
}

export async function snapshot(servers: string[], options: SnapshotOptions): Promise<void> {
  // Read first, so that a bad file fails at once.
  const plan =
    options.plan === undefined ? undefined : await (await import('./plan.js')).readPlanFile(options.plan);
  const verdict = await verdictFor(servers, options);
  const { report } = await loadReports();
  if (plan) {
    const matches = (await import('../collector/plans/match.js')).matchPlan(verdict, plan);
    for (const finding of verdict.findings) finding.plan = matches.get(finding.key);
    if (matches.size === 0) warn('no finding involves a running Greenplum query, so the plan was not used');
  }
  process.stdout.write(report(verdict, options));
  warnOfFailures(verdict);
  const { failOn } = options;
  const named = namedServers(verdict);
  if (
    failOn &&
    verdict.findings.some(({ kind, stuck }) => (failOn === 'stuck' ? stuck : kind === 'deadlock'))
  ) {
    process.exitCode = EXIT.matched;
  } else if (failOn ? !verdict.confirmed || named.some(({ failure }) => failure) : !sawAServer(verdict)) {
    process.exitCode = EXIT.failed;
  }
}

export async function doctor(servers: string[], options: HostOptions): Promise<void> {
  const verdict = await withMonitor(servers, options, (monitor) => monitor.next());
  process.stdout.write(await (await import('./doctor.js')).examine(servers, verdict));
  if (!sawAServer(verdict)) process.exitCode = EXIT.failed;
}

export async function top(servers: string[], options: TopOptions): Promise<void> {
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
