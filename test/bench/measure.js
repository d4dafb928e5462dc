import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { findPostgres, ScratchPostgres } from '../../dist/samples/scratch-postgres.js';
import { Stage } from '../../dist/samples/stage.js';

export const MAIN = fileURLToPath(new URL('../../dist/bin/waitgraph.cjs', import.meta.url));

export const median = (numbers) => numbers.toSorted((a, b) => a - b)[numbers.length >> 1];

export async function repeat(times, measure) {
  const results = [];
  while (results.length < times) results.push(await measure(results.length));
  return results;
}

/** Processor time of all a live process's threads, to the nanosecond. */
export const cpuMillis = (pid) =>
  readdirSync(`/proc/${pid}/task`).reduce(
    (sum, task) => sum + parseInt(readFileSync(`/proc/${pid}/task/${task}/schedstat`, 'utf8')) / 1e6,
    0,
  );

export async function cpuMillisDuring(pid, work) {
  const before = cpuMillis(pid);
  await work();
  return cpuMillis(pid) - before;
}

/** Processor time of the children that a process has reaped, in steps of 10 ms. */
export function reapedCpuMillis(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return (Number(fields[13]) + Number(fields[14])) * 10;
}

const REPORT_MEMORY =
  'data:text/javascript,process.on("exit",()=>console.error("maxRSS",process.resourceUsage().maxRSS))';

/** Runs Node to its end, without variables such as NODE_EXTRA_CA_CERTS, which triples the time of its bare start. */
export async function runNode(args, { withMemory = false } = {}) {
  const started = performance.now();
  const child = spawn(process.execPath, [...(withMemory ? ['--import', REPORT_MEMORY] : []), ...args], {
    env: { PATH: process.env.PATH },
  });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'])
    child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  const [status] = await once(child, 'close');
  if (status !== 0) throw new Error(`node ${args[0]} failed: ${output.stderr}`);
  return {
    ...output,
    millis: performance.now() - started,
    megabytes: Number(/maxRSS (\d+)/.exec(output.stderr)?.[1]) / 1024,
  };
}

export async function withDirectory(work) {
  const directory = mkdtempSync(join(tmpdir(), 'wg-bench-'));
  return work(directory).finally(() => rmSync(directory, { recursive: true }));
}

export async function withServer(settings, work) {
  const server = new ScratchPostgres(findPostgres(), settings);
  try {
    await server.start();
    return await work(await Stage.open(server, 'bench'));
  } finally {
    await server.remove();
  }
}

export async function backendOf({ admin }, application) {
  const { rows } = await admin.query('select pid from pg_stat_activity where application_name = $1', [
    application,
  ]);
  return rows[0]?.pid;
}

/** One line of the result: `value` over `baseline` must not be above `limit`. */
export const line = (what, value, baseline, unit, limit) => ({ what, value, baseline, unit, limit });
