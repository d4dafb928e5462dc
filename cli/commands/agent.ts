import { type Command } from 'commander';
import { InputError } from '../../agent/errors.js';
import { catchSignals } from '../io/process.js';

export function addAgent(program: Command): void {
  program
    .command('agent')
    .description('the remote half, which speaks on standard input and output')
    .action(agent);
}

async function agent(): Promise<void> {
  if (process.stdin.isTTY)
    throw new InputError(
      'the agent is started by another waitgraph, with --ssh or --host, and without a terminal',
    );
  const { LOCAL_HOST } = await import('../../agent/probes/host.js');
  const { serve } = await import('../../agent/remote/serve.js');
  const { hostServices } = await import('../../agent/remote/services.js');
  await serve(hostServices(LOCAL_HOST), catchSignals());
}
