// The entry of the one-file agent.
import { messageOf } from '../errors.js';
import { guard } from '../hold/guardian.js';
import { serve } from './serve.js';
import { hostServices } from './services.js';

async function run(): Promise<void> {
  if (process.argv[2] === 'guardian') return guard();
  process.title = 'waitgraph agent';
  await serve(hostServices());
}

run().then(
  () => process.exit(0),
  (error: unknown) => process.stderr.write(`waitgraph agent: ${messageOf(error)}\n`, () => process.exit(1)),
);
