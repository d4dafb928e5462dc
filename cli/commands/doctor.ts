import { type Command } from 'commander';
import { SERVERS } from '../options/common.js';
import { withHostOptions } from '../options/hosts.js';
import { lazily } from './lazily.js';

export function addDoctor(program: Command): void {
  withHostOptions(program.command('doctor'))
    .description('say what can be seen, what cannot, and the fix for each')
    .argument('[server...]', SERVERS)
    .action(lazily(async () => (await import('../live/doctor.js')).doctor));
}
