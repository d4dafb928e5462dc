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
  const [{ LOCAL_HOST }, { serve }, { hostServices }] = await Promise.all([
    import('../../agent/probes/host.js'),
    import('../../agent/remote/serve.js'),
    import('../../agent/remote/services.js'),
  ]);
  await serve(hostServices(LOCAL_HOST), catchSignals());
}
