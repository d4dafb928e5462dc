import { InvalidArgumentError, type Command } from 'commander';
import { InputError } from '../../agent/errors.js';
import { isTraced } from '../../agent/observation/types.js';
import { sawAServer } from '../../collector/verdict/reach.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import type { WhyReportOptions } from '../../tui/reports/why.js';
import { EXIT, warn } from '../io/process.js';
import { warnOfFailures } from '../live/failures.js';
import { ascii, at, keepLiterals, SERVERS, textOrJson, withCriteria } from '../options/common.js';
import { verdictFrom, type FromOptions } from '../options/from.js';
import { withHostOptions } from '../options/hosts.js';

interface WhyOptions extends WhyReportOptions, HostOptions, FromOptions {
  stacks?: boolean;
  bundle?: string;
}

export function addWhy(program: Command): void {
  withHostOptions(withCriteria(program.command('why')))
    .description('explain one session: what it waits for or is busy with, and who waits for it')
    .argument(
      '<pid>',
      'a process of the server, as in pg_stat_activity; a connection id of MariaDB; or the sid of an Oracle session',
      pidIn,
    )
    .argument('[server...]', SERVERS)
    .addOption(textOrJson())
    .addOption(keepLiterals('in JSON and in a bundle'))
    .addOption(ascii())
    .option('--stacks', 'also take the stack of each process in its finding, which pauses each for a moment')
    .option('--bundle <file>', 'also write what a bug report needs to a new .tar.gz file')
    .option('--from <file>', 'look in a recording or an Oracle trace instead')
    .addOption(at('its end'))
    .action(why);
}

function pidIn(text: string): number {
  if (/^[1-9]\d{0,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError('The pid comes first, and is a number such as 4202.');
}

async function why(pid: number, servers: string[], options: WhyOptions): Promise<void> {
  const { from, stacks, bundle } = options;
  if (from !== undefined && bundle !== undefined)
    throw new InputError('bundles need a live server, so --bundle does not go with --from');
  const recorded = await verdictFrom(servers, options);
  if (recorded && stacks && !isTraced(recorded))
    throw new InputError('stacks need a live server or a trace, and a recording has none');
  if (recorded) return answer(pid, recorded, options);
  if (bundle !== undefined) (await import('../bundle/archive.js')).checkNewFile(bundle);
  return withMonitor(servers, options, async (monitor) =>
    answer(pid, await monitor.snapshot({ plansOf: pid }), options, monitor),
  );
}

/** There is no monitor for a recording or a trace. */
async function answer(
  pid: number,
  verdict: LinkedVerdict,
  options: WhyOptions,
  monitor?: Monitor,
): Promise<void> {
  const { explainPid } = await import('../../collector/verdict/why.js');
  const { whyReport } = await import('../../tui/reports/why.js');
  const explanations = explainPid(verdict, pid);
  const nodes = explanations.map(({ node }) => node);
  const { stacksInTrace } = await import('../../collector/stacks/stacks.js');
  const takenStacks = options.stacks
    ? await (monitor?.stacks(nodes) ?? stacksInTrace(verdict, nodes))
    : undefined;
  process.stdout.write(whyReport(pid, explanations, verdict, { ...options, takenStacks }));
  warnOfFailures(verdict);
  if (explanations.length > 0) {
    if (monitor && options.bundle !== undefined) {
      const { writeBundle } = await import('../bundle/bundle.js');
      await writeBundle(options.bundle, { pid, nodes, verdict, monitor, takenStacks }, options);
      warn(`wrote ${options.bundle}`);
    }
    if (!verdict.confirmed) warn('this is a single look, which shows no waits; try a later moment');
    return;
  }
  process.exitCode = EXIT.failed;
  if (isTraced(verdict)) warn(`the trace does not list session ${pid} at that moment`);
  else if (verdict.past)
    warn(`no process has pid ${pid} at that moment of the recording; --at chooses another`);
  else if (sawAServer(verdict))
    warn(`no process with pid ${pid} was seen: it has ended, or belongs to another server`);
}
