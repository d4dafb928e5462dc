// The entry of the one-file agent.
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../errors.js';
import { supervise } from '../holds/supervisor.js';
import type { HoldEvent } from '../holds/hold.js';
import { holdOnHost } from '../holds/run.js';
import { LOCAL_HOST, type ProbeHost } from '../probes/host.js';

/** A supervisor is this same program, so an agent that came over standard input puts itself in a file for a while. */
const hold: ProbeHost['hold'] = async (request, emit, signal) => {
  const { waitgraphSource } = globalThis as { waitgraphSource?: string };
  if (waitgraphSource === undefined)
    return holdOnHost(request, emit, signal, [process.argv[1]!, 'supervisor']);
  const directory = mkdtempSync(join(tmpdir(), 'waitgraph-agent-'));
  const remove = (): void => rmSync(directory, { recursive: true, force: true });
  try {
    const file = join(directory, 'agent.cjs');
    writeFileSync(file, waitgraphSource);
    const emitOnceLoaded = (event: HoldEvent): void => {
      remove();
      emit(event);
    };
    await holdOnHost(request, emitOnceLoaded, signal, [file, 'supervisor']);
  } finally {
    remove();
  }
};

async function run(): Promise<void> {
  if (process.argv[2] === 'supervisor') return supervise();
  process.title = 'waitgraph agent';
  const [{ serve }, { hostServices }] = await Promise.all([import('./serve.js'), import('./services.js')]);
  const ending = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => ending.abort());
  await serve(hostServices({ ...LOCAL_HOST, hold }), ending.signal);
}

run().then(
  () => process.exit(0),
  (error: unknown) => process.stderr.write(`waitgraph agent: ${messageOf(error)}\n`, () => process.exit(1)),
);
