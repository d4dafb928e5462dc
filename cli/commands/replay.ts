import type { Command } from 'commander';
import { ascii, at, withCriteria } from '../options/common.js';
import { lazily } from './lazily.js';

export function addReplay(program: Command): void {
  withCriteria(program.command('replay'))
    .description('play a recording in the dashboard')
    .argument('<file>', 'the recording')
    .addOption(at('its first finding'))
    .addOption(ascii())
    .action(lazily(async () => (await import('../recordings/replay.js')).replay));
}
