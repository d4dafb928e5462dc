import { execFile, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { backendOf, cpuMillis, line, MAIN, repeat, runNode, withDirectory, withServer } from './measure.js';
import { onTerminal } from './terminal.js';

const SECONDS = 30;
const PAIRS = 40;
const WARM_UP_MILLIS = 5000;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

async function pgbench(stage, ...flags) {
  const { stdout } = await promisify(execFile)(join(stage.server.programs, 'pgbench'), [...flags, stage.uri]);
  return Number(/^tps = ([\d.]+)/m.exec(stdout)?.[1]);
}
const selects = (stage, seconds) => pgbench(stage, '-S', '-n', '-c', '4', '-j', '2', '-T', String(seconds));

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

/** The recorder is stopped for half of the runs, in the order ABBA, which cancels a drift. */
async function throughput(stage, [pid]) {
  const measure = (signal) => process.kill(pid, signal) && selects(stage, 2);
  const pairs = await repeat(PAIRS, async (index) =>
    index % 2
      ? [await measure('SIGCONT'), await measure('SIGSTOP')]
      : [await measure('SIGSTOP'), await measure('SIGCONT')].reverse(),
  ).finally(() => process.kill(pid, 'SIGCONT'));
  const losses = pairs.map(([watched, alone]) => alone - watched);
  const [lost, alone] = [sum(losses) / PAIRS, sum(pairs.map((pair) => pair[1])) / PAIRS];
  const error = Math.sqrt(sum(losses.map((loss) => (loss - lost) ** 2)) / (PAIRS - 1) / PAIRS);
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
