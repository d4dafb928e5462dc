import { type Command } from 'commander';
import { lazily } from './lazily.js';

export function addProfiles(program: Command): void {
  program
    .command('profiles')
    .description('list the built-in probe profiles, or print one as JSON')
    .argument('[name]', 'which profile')
    .action(lazily(async () => (await import('../probes/profiles.js')).profiles));
}
