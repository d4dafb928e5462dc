import { InvalidArgumentError, Option, type Command } from 'commander';
import { keepLiterals, textOrJson } from '../options/common.js';
import { lazily } from './lazily.js';

function limitOf(text: string): number {
  if (!/^[1-9]\d{0,6}$/.test(text)) throw new InvalidArgumentError('Give a number from 1 to 9999999.');
  return Number(text);
}

export function addRehearse(program: Command): void {
  program
    .command('rehearse')
    .description('run SQL on a scratch server, to see what it locks or whether it can deadlock')
    .argument('<file...>', "one script, several that run side by side, or an isolation tester's .spec")
    .addOption(
      new Option('--schema <file>', 'SQL that makes the tables and rows; you may give several').argParser(
        (file, earlier: string[] | undefined) => [...(earlier ?? []), file],
      ),
    )
    .option('--schema-from <server>', 'read the tables, without their rows, from a live server')
    .addOption(
      new Option('--fail-on <kind>', 'exit with status 3 on a match').choices([
        'deadlock',
        'blocks-reads',
        'blocks-writes',
      ]),
    )
    .option('--spec <file>', 'write the schedule that deadlocks as an isolation spec')
    .option('--overwrite', 'replace that file if it exists')
    .option('--show', 'open the dashboard on that schedule, while it stands in its deadlock')
    .addOption(
      new Option('--limit <schedules>', 'the most schedules to run (default: 2000)').argParser(limitOf),
    )
    .addOption(textOrJson())
    .addOption(keepLiterals())
    .action(lazily(async () => (await import('../analysis/rehearse.js')).rehearseFiles));
}
