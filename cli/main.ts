#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { Command, CommanderError, Option } from 'commander';
import { codeOf, InputError, maskConnectionPasswords, messageOf } from '../agent/errors.js';
import { DEFAULT_STUCK_AFTER_MILLIS } from '../collector/judge.js';
import { LOOK_GAP_MILLIS } from '../collector/monitor.js';
import { FORMATS } from '../tui/report/formats.js';
import { doctor, snapshot, top } from './commands.js';
import type { DemoOptions } from './demo.js';
import { durationOption } from './duration.js';
import { EXIT, exitWith, warn } from './process.js';

// A password in an argument would otherwise show in `ps` for as long as we run.
process.title = 'waitgraph';
// `waitgraph snapshot | head` is not a failure.
process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') warn(`cannot write the output: ${messageOf(error)}`);
  process.exit(codeOf(error) === 'EPIPE' ? EXIT.worked : EXIT.failed);
});
process.stderr.on('error', () => undefined);

const { version } = JSON.parse(readFileSync(new URL('../../package.json', import.meta.url), 'utf8')) as {
  version: string;
};
const SERVERS =
  'postgresql:// URIs, keyword strings or database names; with none, the PG* variables apply as for psql';
const stuckAfter = (): Option =>
  durationOption(
    '--stuck-after',
    'how long a finding must last to count as stuck',
    DEFAULT_STUCK_AFTER_MILLIS,
    0,
  );
const interval = (): Option => durationOption('--interval', 'time between looks', 1000, LOOK_GAP_MILLIS);
const ascii = (): Option => new Option('--ascii', 'draw with ASCII characters only').default(false);
const format = (): Option => new Option('--format <format>', 'what to print').choices(FORMATS);
const keepLiterals = (): Option =>
  new Option('--keep-literals', "keep queries' literals in formats other than text");

const program = new Command('waitgraph')
  .description('Why a PostgreSQL or Greenplum query is stuck, who is at the root, and what to do.')
  .version(version)
  .exitOverride()
  .configureOutput({ outputError: (text, write) => write(maskConnectionPasswords(text)) });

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

program
  .command('doctor')
  .description('say what can be seen, what cannot, and the fix for each')
  .argument('[server...]', SERVERS)
  .action(doctor);

program
  .command('demo')
  .description('stage a real hang on a scratch server and watch it')
  .argument('[sample]', 'which hang', 'lock-queue')
  .option('--list', 'list the samples')
  .addOption(format())
  .addOption(keepLiterals())
  .addOption(interval())
  .addOption(durationOption('--stuck-after', 'how long a finding must last to count as stuck', 0, 0))
  .addOption(ascii())
  .action(async (name: string, options: DemoOptions) => (await import('./demo.js')).demo(name, options));

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? EXIT.worked : EXIT.badUsage;
  } else {
    warn(messageOf(error));
    process.exitCode = error instanceof InputError ? EXIT.badUsage : EXIT.failed;
  }
}
await exitWith(process.exitCode);
