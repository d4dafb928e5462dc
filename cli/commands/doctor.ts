import { type Command } from 'commander';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { sawAServer } from '../../collector/verdict/reach.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { EXIT } from '../io/process.js';
import { SERVERS } from '../options/common.js';
import { hostOptions } from '../options/hosts.js';

export function addDoctor(program: Command): void {
  hostOptions(program.command('doctor'))
    .description('say what can be seen, what cannot, and the fix for each')
    .argument('[server...]', SERVERS)
    .action(doctor);
}

async function doctor(servers: string[], options: HostOptions): Promise<void> {
  const verdict = await withMonitor(servers, options, (monitor) => monitor.next());
  process.stdout.write(await (await import('../live/doctor.js')).examine(servers, verdict));
  if (!sawAServer(verdict)) process.exitCode = EXIT.failed;
}
