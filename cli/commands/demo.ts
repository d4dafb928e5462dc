import type { Command } from 'commander';
import { ascii, format, interval, keepLiterals, withCriteria } from '../options/common.js';
import { lazily } from './lazily.js';

export function addDemo(program: Command): void {
  withCriteria(program.command('demo'), 0)
    .description('stage a real hang on a scratch server and watch it')
    .argument('[sample]', 'which hang', 'dblink')
    .option('--list', 'list the samples')
    .addOption(format())
    .addOption(keepLiterals())
    .addOption(interval())
    .addOption(ascii())
    .action(lazily(async () => (await import('../live/demo.js')).demo));
}
