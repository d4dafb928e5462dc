import { type Command } from 'commander';
import { ascii, at, stuckAfter } from '../options/common.js';
import { lazily } from './lazily.js';

export function addReplay(program: Command): void {
  program
    .command('replay')
    .description('play a recording in the dashboard')
    .argument('<file>', 'the recording')
    .addOption(at('its first finding'))
    .addOption(stuckAfter())
    .addOption(ascii())
    .action(lazily(async () => (await import('../recordings/replay.js')).replay));
}
