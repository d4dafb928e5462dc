import { type Command } from 'commander';
import { ascii, at, stuckAfter } from '../options/common.js';
import type { ReplayOptions } from '../recordings/replay.js';

export function addReplay(program: Command): void {
  program
    .command('replay')
    .description('play a recording in the dashboard')
    .argument('<file>', 'the recording')
    .addOption(at('its first finding'))
    .addOption(stuckAfter())
    .addOption(ascii())
    .action(async (file: string, options: ReplayOptions) =>
      (await import('../recordings/replay.js')).replay(file, options),
    );
}
