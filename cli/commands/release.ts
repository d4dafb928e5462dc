import { type Command } from 'commander';
import { withHostOptions } from '../options/hosts.js';
import { wholeNumber } from '../options/selection.js';
import { lazily } from './lazily.js';

export function addRelease(program: Command): void {
  withHostOptions(program.command('release'))
    .argument('[server]', 'with --ssh: the server whose hosts to release on')
    .description('resume everything that any hold left stopped')
    .option('--pid <pid>', 'release this process alone', wholeNumber(1))
    .action(lazily(async () => (await import('../probes/release.js')).release));
}
