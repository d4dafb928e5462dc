import { Option, type Command } from 'commander';
import { snapshot, top } from './commands.js';
import { ascii, format, interval, keepLiterals, SERVERS, stuckAfter } from './options.js';

export function addWatchCommands(program: Command): void {
  program
    .command('top', { isDefault: true })
    .description('watch live (the default command)')
    .argument('[server...]', SERVERS)
    .addOption(interval())
    .addOption(stuckAfter())
    .addOption(ascii())
    .action(top);

  program
    .command('snapshot')
    .description('take two looks and print one verdict')
    .argument('[server...]', SERVERS)
    .addOption(format().default('text'))
    .addOption(
      new Option('--fail-on <kind>', 'exit with status 3 on such a finding').choices(['stuck', 'deadlock']),
    )
    .addOption(stuckAfter())
    .addOption(keepLiterals())
    .addOption(ascii())
    .action(snapshot);
}
