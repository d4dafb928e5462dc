import { type Command } from 'commander';
import { ascii, format, interval, keepLiterals } from '../options/common.js';
import { durationOption } from '../options/duration.js';
import { lazily } from './lazily.js';

export function addDemo(program: Command): void {
  program
    .command('demo')
    .description('stage a real hang on a scratch server and watch it')
    .argument('[sample]', 'which hang', 'dblink')
    .option('--list', 'list the samples')
    .addOption(format())
    .addOption(keepLiterals())
    .addOption(interval())
    .addOption(durationOption('--stuck-after', 'how long a finding must last to count as stuck', 0, 0))
    .addOption(ascii())
    .action(lazily(async () => (await import('../live/demo.js')).demo));
}
