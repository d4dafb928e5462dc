import { type Command } from 'commander';
import { textOrJson } from '../options/common.js';
import { durationOption } from '../options/duration.js';
import { withSelectionOptions } from '../options/selection.js';
import { lazily } from './lazily.js';

export function addTrace(program: Command): void {
  withSelectionOptions(program.command('trace'))
    .description('stream lock and motion events from probes (needs root)')
    .option('--all', 'with no filter, probe acquire and release too, and count rows')
    .option('--catalogs', "also show the gets and releases of the system catalogs' locks")
    .option('--stack', "add each event's user stack")
    .addOption(textOrJson())
    .addOption(durationOption('--for', 'end after this long', undefined, 100))
    .action(lazily(async () => (await import('../probes/trace.js')).trace));
}
