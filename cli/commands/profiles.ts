import { type Command } from 'commander';
export function addProfiles(program: Command): void {
  program
    .command('profiles')
    .description('list the built-in probe profiles, or print one as JSON')
    .argument('[name]', 'which profile')
    .action(async (name: string | undefined) => (await import('../probes/profiles.js')).profiles(name));
}
