#!/usr/bin/env node
import { readFileSync } from 'node:fs';
import { Command, CommanderError } from 'commander';
import { codeOf, InputError, maskConnectionPasswords, messageOf } from '../agent/errors.js';
import { installedFile } from '../agent/installed.js';
import { addAnalysisCommands } from './analysis-commands.js';
import { doctor } from './commands.js';
import type { DemoOptions } from './demo.js';
import { durationOption } from './duration.js';
import { hostOptions } from './host-options.js';
import { ascii, format, interval, keepLiterals, SERVERS } from './options.js';
import { addProbeCommands } from './probe-commands.js';
import { EXIT, exitWith, warn } from './process.js';
import { forgetLostTerminalsAtExit } from './terminal.js';
import { addWatchCommands } from './watch-commands.js';

// A password in an argument would otherwise show in `ps` for as long as we run.
process.title = 'waitgraph';
// `waitgraph snapshot | head` is not a failure.
process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') warn(`cannot write the output: ${messageOf(error)}`);
  process.exit(codeOf(error) === 'EPIPE' ? EXIT.worked : EXIT.failed);
});
process.stderr.on('error', () => undefined);
forgetLostTerminalsAtExit();

const { version } = JSON.parse(readFileSync(installedFile('package.json'), 'utf8')) as {
  version: string;
};
const program = new Command('waitgraph')
  .description('Why a PostgreSQL or Greenplum query is stuck, who is at the root, and what to do.')
  .version(version)
  .exitOverride()
  .configureOutput({ outputError: (text, write) => write(maskConnectionPasswords(text)) });

addWatchCommands(program);
addProbeCommands(program);
addAnalysisCommands(program);

hostOptions(program.command('doctor'))
  .description('say what can be seen, what cannot, and the fix for each')
  .argument('[server...]', SERVERS)
  .action(doctor);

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
  .action(async (name: string, options: DemoOptions) => (await import('./demo.js')).demo(name, options));

program
  .command('agent')
  .description('the remote half, which speaks on standard input and output')
  .action(async () => (await import('./agent.js')).agent());

void program
  .parseAsync()
  .catch((error: unknown) => {
    if (error instanceof CommanderError) {
      process.exitCode = error.exitCode === 0 ? EXIT.worked : EXIT.badUsage;
    } else {
      warn(messageOf(error));
      process.exitCode = error instanceof InputError ? EXIT.badUsage : EXIT.failed;
    }
  })
  .then(() => exitWith(process.exitCode));
