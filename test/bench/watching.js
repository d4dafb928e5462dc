import { execFile, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { backendOf, cpuMillis, line, MAIN, repeat, runNode, withDirectory, withServer } from './measure.js';
import { onTerminal } from './terminal.js';

const SECONDS = 30;
const ROUNDS = 40;
const SELECTS = ['-S', '-n', '-c', '4', '-j', '2'];
const WARM_UP_MILLIS = 5000;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

const pgbench = (stage, ...flags) =>
  promisify(execFile)(join(stage.server.programs, 'pgbench'), [...flags, stage.uri]);
const selects = (stage, seconds) => pgbench(stage, ...SELECTS, '-T', String(seconds));

/** Milliseconds of processor time in each second, for each group of processes. */
async function usage(groups, work) {
  const used = () => groups.map((pids) => sum(pids.map(cpuMillis)));
  const [before, started] = [used(), performance.now()];
  await work();
  return used().map((millis, index) => ((millis - before[index]) * 1000) / (performance.now() - started));
}

async function besidePgActivity(stage, recorder) {
  const what = 'pgbench -S: processor time of record and its backend, to pg_activity and its';
  if (spawnSync('pg_activity', ['--version']).status !== 0) return { what, skipped: 'install pg-activity' };
  const { child, programPid } = onTerminal(['pg_activity', '--refresh', '1', stage.uri]);
  child.stdout.resume();
  await sleep(WARM_UP_MILLIS);
  const rival = [programPid(), await backendOf(stage, 'pg_activity')];
  const [own, theirs] = await usage([recorder, rival], () => selects(stage, SECONDS));
  process.kill(rival[0]);
  await once(child, 'close');
  return line(what, own, theirs, 'ms/s', 1);
}

/**
 * The recorder is stopped for half of the seconds of one run, in the order ABBA, which cancels a drift.
 * Separate runs differ by several per cent, which is far more than is to be measured.
 */
async function throughput(stage, [pid]) {
  const flags = [...SELECTS, '-T', String(4 * ROUNDS + 2), '-P', '1', stage.uri];
  const child = spawn(join(stage.server.programs, 'pgbench'), flags);
  const rates = [];
  for await (const text of createInterface(child.stderr)) {
    const [, rate] = /^progress: .*? ([\d.]+) tps/.exec(text) ?? [];
    if (rate) process.kill(pid, rates.push(Number(rate)) % 4 < 2 ? 'SIGCONT' : 'SIGSTOP');
  }
  process.kill(pid, 'SIGCONT');
  const pairs = Array.from({ length: ROUNDS }, (_, round) => {
    const [first, second, third, fourth] = rates.slice(4 * round + 1);
    return [(first + fourth) / 2, (second + third) / 2];
  });
  const losses = pairs.map(([watched, alone]) => alone - watched);
  const [lost, alone] = [sum(losses) / ROUNDS, sum(pairs.map((pair) => pair[1])) / ROUNDS];
  const error = Math.sqrt(sum(losses.map((loss) => (loss - lost) ** 2)) / (ROUNDS - 1) / ROUNDS);
  return line(
    `pgbench -S: throughput lost to record (standard error ${error.toFixed(0)} tps)`,
    lost,
    alone,
    'tps',
    0.01,
  );
}

async function memory(stage, directory) {
  const script = fileURLToPath(new URL('record-looks.js', import.meta.url));
  const { stdout } = await runNode(['--expose-gc', script, stage.uri, join(directory, 'long.wgr'), '100000']);
  const marks = JSON.parse(stdout);
  return ['live', 'resident'].map((kind) =>
    line(
      `record: ${kind} memory after 100,000 looks, to that after 20,000`,
      marks.at(-1)[kind],
      marks[1][kind],
      'MB',
      1.1,
    ),
  );
}

export const run = () =>
  withDirectory((directory) =>
    withServer({}, async (stage) => {
      await pgbench(stage, '-i', '-q');
      await repeat(20, () => stage.actor('idle'));
      const child = spawn(process.execPath, [MAIN, 'record', stage.uri, '-o', join(directory, 'watch.wgr')], {
        stdio: 'ignore',
      });
      const lines = [];
      try {
        await sleep(WARM_UP_MILLIS);
        const recorder = [child.pid, await backendOf(stage, 'waitgraph')];
        const [quiet] = await usage([recorder], () => sleep(SECONDS * 1000));
        const [busy] = await usage([recorder], () => selects(stage, SECONDS));
        lines.push(
          line(
            'Quiet server: processor time of record and its backend, to one core',
            quiet,
            1000,
            'ms/s',
            0.015,
          ),
          line(
            'pgbench -S: processor time of record and its backend, to all cores',
            busy,
            1000 * availableParallelism(),
            'ms/s',
            0.01,
          ),
          await throughput(stage, recorder),
          await besidePgActivity(stage, recorder),
        );
      } finally {
        child.kill('SIGKILL');
      }
      return [...lines, ...(await memory(stage, directory))];
    }),
  );
