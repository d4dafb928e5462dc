import type { Instance } from '../agent/observation.js';
import { namedServers, type Verdict } from '../collector/judge.js';
import { doctorReport } from '../tui/report/doctor.js';
import { report, type ReportOptions } from '../tui/report/formats.js';
import { loadDashboard } from './dashboard.js';
import { catchSignals, EXIT, hasTerminal, warn } from './process.js';
import { withMonitor } from './with-monitor.js';

export interface TopOptions {
  interval: number;
  stuckAfter: number;
  ascii: boolean;
}

interface SnapshotOptions extends ReportOptions {
  stuckAfter: number;
  failOn?: 'stuck' | 'deadlock';
}

/** The titles of a sick server count as a sight of it, but not those of one that turned us away. */
const wasSeen = ({ source, failure }: Instance): boolean => source !== 'none' && failure !== 'rejected';

function warnOfFailures(verdict: Verdict): void {
  for (const { server, failure, blindSpots } of namedServers(verdict)) {
    if (failure) warn(`${server}: ${blindSpots[0]!.what.replace(/; showing.*/, '')}; ${blindSpots[0]!.fix}`);
  }
}

export async function snapshot(servers: string[], options: SnapshotOptions): Promise<void> {
  const verdict = await withMonitor(servers, options.stuckAfter, (monitor) => monitor.snapshot());
  process.stdout.write(report(verdict, options));
  warnOfFailures(verdict);
  const { failOn } = options;
  const named = namedServers(verdict);
  if (
    failOn &&
    verdict.findings.some(({ kind, stuck }) => (failOn === 'stuck' ? stuck : kind === 'deadlock'))
  ) {
    process.exitCode = EXIT.matched;
  } else if (failOn ? !verdict.confirmed || named.some(({ failure }) => failure) : !named.some(wasSeen)) {
    process.exitCode = EXIT.failed;
  }
}

export async function doctor(servers: string[]): Promise<void> {
  const verdict = await withMonitor(servers, undefined, (monitor) => monitor.next());
  process.stdout.write(doctorReport(verdict));
  if (!namedServers(verdict).some(wasSeen)) process.exitCode = EXIT.failed;
}

export async function top(servers: string[], options: TopOptions): Promise<void> {
  if (!hasTerminal()) {
    warn('there is no terminal for the dashboard, so here is one snapshot');
    return snapshot(servers, { ...options, format: 'text' });
  }
  await withMonitor(servers, options.stuckAfter, async (monitor) => {
    const [first, runDashboard] = await Promise.all([monitor.next(), loadDashboard()]);
    // A sick server may recover while we watch; a wrong password will not.
    const hopeless = namedServers(first).every(({ failure }) => failure === 'rejected');
    const last = hopeless
      ? first
      : await runDashboard({
          first,
          monitor,
          intervalMillis: options.interval,
          ascii: options.ascii,
          signal: catchSignals(),
        });
    if ([first, last].some((verdict) => namedServers(verdict).some(wasSeen))) return;
    warnOfFailures(last);
    process.exitCode ??= EXIT.failed;
  });
}
