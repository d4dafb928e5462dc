import { InputError } from '../agent/errors.js';
import { LOCAL_HOST } from '../agent/probes/host.js';
import { serve } from '../agent/remote/serve.js';
import { hostServices } from '../agent/remote/services.js';
import { catchSignals } from './process.js';

export async function agent(): Promise<void> {
  if (process.stdin.isTTY)
    throw new InputError(
      'the agent is started by another waitgraph, with --ssh or --host, and without a terminal',
    );
  await serve(hostServices(LOCAL_HOST), catchSignals());
}
