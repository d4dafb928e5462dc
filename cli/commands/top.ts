import type { Command } from 'commander';
import { hasTerminal, warn } from '../io/process.js';
import type { TopOptions } from '../live/top.js';
import {
  ascii,
  interval,
  keepLiterals,
  otlp,
  SERVERS,
  withCriteria,
  withProbeOptions,
} from '../options/common.js';
import { withHostOptions } from '../options/hosts.js';
import { snapshot } from './snapshot.js';

export function addTop(program: Command): void {
  withProbeOptions(withHostOptions(withCriteria(program.command('top', { isDefault: true }))))
    .description('watch live (the default command)')
    .argument('[server...]', SERVERS)
    .addOption(interval())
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
  await (await import('../live/top.js')).watchInDashboard(servers, options);
}
