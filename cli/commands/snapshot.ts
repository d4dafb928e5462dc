import { Option, type Command } from 'commander';
import type * as Reports from '../../tui/reports/formats.js';
import { InputError } from '../../agent/errors.js';
import { namedServers, withPlans, type LinkedVerdict } from '../../collector/verdict/verdict.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { sawAServer } from '../../collector/verdict/reach.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { EXIT, warn } from '../io/process.js';
import { warnOfFailures } from '../live/failures.js';
import { withTelemetry, type TelemetryOptions } from '../live/telemetry.js';
import { ascii, at, format, keepLiterals, SERVERS, stuckAfter } from '../options/common.js';
import { hostOptions } from '../options/hosts.js';

interface SnapshotOptions extends Reports.ReportOptions, TelemetryOptions, HostOptions {
  stuckAfter: number;
  failOn?: 'stuck' | 'deadlock';
  from?: string;
  at?: string;
  plan?: string;
}

export function addSnapshot(program: Command): void {
  hostOptions(program.command('snapshot'))
    .description('print one verdict')
    .argument('[server...]', SERVERS)
    .addOption(format().default('text'))
    .addOption(
      new Option('--fail-on <kind>', 'exit with status 3 on such a finding').choices(['stuck', 'deadlock']),
    )
    .addOption(stuckAfter())
    .addOption(keepLiterals())
    .addOption(ascii())
    .option('--from <file>', 'judge a recording instead')
    .addOption(at('its end'))
    .option('--plan <file>', "the hung query's EXPLAIN, to name the plan nodes of its motions")
    .action(snapshot);
}

const loadReports = (): Promise<typeof Reports> => import('../../tui/reports/formats.js');

async function verdictFor(servers: string[], options: SnapshotOptions): Promise<LinkedVerdict> {
  const { from, at, stuckAfter } = options;
  if (from !== undefined) {
    if (servers.length > 0) throw new InputError('give either servers or --from, not both');
    return (await import('../recordings/replay.js')).recordedVerdict(from, at, stuckAfter);
  }
  if (at !== undefined) throw new InputError('--at needs --from, with a recording');
  return withTelemetry(options, (telemetry) =>
    withMonitor(servers, options, async (monitor) => {
      const verdict = await monitor.snapshot({ meanwhile: loadReports });
      if (monitor.update) telemetry?.add(monitor.update);
      return verdict;
    }),
  );
}

export async function snapshot(servers: string[], options: SnapshotOptions): Promise<void> {
  // Read first, so that a bad file fails at once.
  const plan =
    options.plan === undefined
      ? undefined
      : await (await import('../analysis/plan.js')).readPlanFile(options.plan);
  let verdict = await verdictFor(servers, options);
  const { report } = await loadReports();
  if (plan) {
    const matches = (await import('../../collector/plans/match.js')).matchPlan(verdict, plan);
    verdict = withPlans(verdict, matches);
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
