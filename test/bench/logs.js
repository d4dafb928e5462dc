import { spawnSync } from 'node:child_process';
import { closeSync, openSync, readFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { line, MAIN, reapedCpuMillis, runNode, withDirectory } from './measure.js';

const MEGABYTES = { ours: Number(process.env.WAITGRAPH_BENCH_LOG_MB ?? 1000), pgBadger: 5 };
const PREFIX = '%m [%p] user=%u,db=%d,app=%a ';
const NIGHT = readFileSync(new URL('../logs/night.log', import.meta.url), 'utf8');
const DATE = NIGHT.slice(0, 10);

/** The staged night once a day, each time followed by 2,000 statements as `log_min_duration_statement` logs them. */
function writeLog(path, megabytes) {
  const statements = Array.from(
    { length: 2000 },
    (_, id) =>
      `${DATE} 23:00:00.000 UTC [${100 + (id % 50)}] user=shop,db=bench,app=web LOG:  duration: 0.${id} ms  statement: select note\n\tfrom orders where id = ${id}\n`,
  );
  const day = Buffer.from(NIGHT + statements.join(''));
  const places = [...day.toString('latin1').matchAll(new RegExp(DATE, 'g'))].map(({ index }) => index);
  const fd = openSync(path, 'w');
  let days = 0;
  for (; days * day.length < megabytes * 1e6; days++) {
    const date = Buffer.from(new Date(Date.parse(DATE) + days * 86_400_000).toISOString().slice(0, 10));
    for (const place of places) day.set(date, place);
    writeSync(fd, day);
  }
  closeSync(fd);
  return { days, gigabytes: (days * day.length) / 1e9 };
}

async function cpuSecondsOf(work) {
  const before = reapedCpuMillis(process.pid);
  const result = await work();
  return [(reapedCpuMillis(process.pid) - before) / 1000, result];
}

export const run = () =>
  withDirectory(async (directory) => {
    const path = join(directory, 'postgresql.log');
    const { days, gigabytes } = writeLog(path, MEGABYTES.ours);
    const [seconds, { stdout, megabytes }] = await cpuSecondsOf(() =>
      runNode([MAIN, 'report', path, '--format', 'json'], { withMemory: true }),
    );
    if (JSON.parse(stdout).incidentCount !== 3 * days) throw new Error('the report has the wrong incidents');
    const memory = line(
      `report on ${MEGABYTES.ours} MB of log: peak memory, to 150 MB`,
      megabytes,
      150,
      'MB',
      1,
    );
    const what = "report on a log: processor time for 1 GB, to pgBadger's, extrapolated from 5 and 10 MB";
    if (spawnSync('pgbadger', ['--version']).error)
      return [memory, { what, skipped: 'pgbadger is not installed' }];
    // The difference between two sizes leaves out the cost of starting.
    const runs = [];
    for (const size of [MEGABYTES.pgBadger, 2 * MEGABYTES.pgBadger]) {
      const written = writeLog(path, size);
      const flags = ['-q', '-f', 'stderr', '--prefix', PREFIX, '-o', join(directory, 'out.txt'), path];
      const [taken, { status, stderr }] = await cpuSecondsOf(() => spawnSync('pgbadger', flags));
      if (status !== 0) throw new Error(`pgbadger failed: ${stderr}`);
      runs.push({ taken, ...written });
    }
    const baseline = (runs[1].taken - runs[0].taken) / (runs[1].gigabytes - runs[0].gigabytes);
    return [memory, line(what, seconds / gigabytes, baseline, 's', 1)];
  });
