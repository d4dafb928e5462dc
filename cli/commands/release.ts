import { type Command } from 'commander';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { hostOptions } from '../options/hosts.js';
import { whole } from '../options/selection.js';

export function addRelease(program: Command): void {
  hostOptions(program.command('release'))
    .argument('[server]', 'with --ssh: the server whose hosts to release on')
    .description('resume everything that any hold left stopped')
    .option('--pid <pid>', 'release this process alone', whole(1))
    .action(async (server: string | undefined, options: HostOptions & { pid?: number }) =>
      (await import('../probes/release.js')).release(server, options),
    );
}
