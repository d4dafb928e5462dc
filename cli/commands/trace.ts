import { type Command } from 'commander';
import { textOrJson } from '../options/common.js';
import { durationOption } from '../options/duration.js';
import { addSelection } from '../options/selection.js';
import type { TraceOptions } from '../probes/trace.js';

export function addTrace(program: Command): void {
  addSelection(program.command('trace').description('stream lock and motion events from probes (needs root)'))
    .option('--all', 'with no filter, probe acquire and release too, and count rows')
    .option('--stack', "add each event's user stack")
    .addOption(textOrJson())
    .addOption(durationOption('--for', 'end after this long', 0, 100).default(undefined))
    .action(async (server: string | undefined, options: TraceOptions) =>
      (await import('../probes/trace.js')).trace(server, options),
    );
}
