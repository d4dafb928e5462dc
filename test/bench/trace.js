import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { probeObstacle } from '../../dist/agent/probes/obstacles.js';
import { line, MAIN, median, repeat, withServer } from './measure.js';

const ROUNDS = Number(process.env.TRACE_ROUNDS ?? 9);
const SECONDS = Number(process.env.TRACE_SECONDS ?? 3);

/** `pgbench -S` reads pgbench_accounts alone, so the second trace filters every lock out in the kernel. */
const TRACES = [
  { what: 'default trace', args: [], cost: 0.02 },
  { what: 'trace of one relation', args: ['--relation', 'pgbench_branches'], cost: 0.2 },
  { what: 'trace that prints every transaction', args: ['--relation', 'pgbench_accounts'] },
];

async function whileTracing(uri, args, work) {
  const trace = spawn(process.execPath, [MAIN, 'trace', uri, ...args], {
    stdio: ['ignore', 'ignore', 'pipe'],
  });
  const ended = once(trace, 'close');
  const [said] = await once(trace.stderr, 'data');
  if (!String(said).startsWith('armed')) throw new Error(String(said));
  try {
    return await work();
  } finally {
    trace.kill('SIGINT');
    await ended;
  }
}

export function run() {
  const skipped = probeObstacle();
  if (skipped) return TRACES.map(({ what }) => ({ what: `pgbench -S under a ${what}`, skipped }));
  return withServer({ shared_buffers: '256MB' }, async ({ server, uri }) => {
    const pgbench = (...args) => promisify(execFile)(join(server.programs, 'pgbench'), [...args, uri]);
    const microsEach = async () => {
      const { stdout } = await pgbench('-n', '-S', '-c', '4', '-j', '2', '-T', String(SECONDS));
      return 1e6 / Number(/^tps = ([\d.]+)/m.exec(stdout)[1]);
    };
    await pgbench('-i', '-s', '10');
    await microsEach();
    const lines = [];
    for (const { what, args, cost } of TRACES) {
      // Each traced run is compared with the untraced runs on both sides of it, which cancels drift.
      let before = await microsEach();
      const rounds = await repeat(ROUNDS, async () => {
        const traced = await whileTracing(uri, args, microsEach);
        const after = await microsEach();
        const untraced = (before + after) / 2;
        before = after;
        return { traced, untraced };
      });
      const middle = median(rounds.map(({ traced, untraced }) => traced / untraced));
      const { traced, untraced } = rounds.find((round) => round.traced / round.untraced === middle);
      const limit = cost && Number((1 / (1 - cost)).toFixed(3));
      lines.push(
        line(`pgbench -S under a ${what}: time for each transaction`, traced, untraced, 'µs', limit),
      );
    }
    return lines;
  });
}
