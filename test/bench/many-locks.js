import { statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { Recorder } from '../../dist/collector/recording/recorder.js';
import { Writer } from '../../dist/collector/recording/writer.js';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { holdMany, roomFor } from '../support/many-locks.js';
import { throughLink } from '../support/shaped-link.js';
import {
  line,
  MAIN,
  median,
  reapedCpuMillis,
  repeat,
  runNode,
  withDirectory,
  withServer,
} from './measure.js';

const RUNS = 3;
/** One block of a recording: a whole look, and the changes after it. */
const RECORDED_LOOKS = 600;

/** One holder, one waiter if asked for, and a session with locks that nobody wants. */
export const beside = (locks, hasWaiter, work) =>
  withServer(roomFor(locks), async (stage) => {
    await stage.admin.query('create table t()');
    const root = await stage.session('holder', 'begin', 'lock t');
    if (hasWaiter) await (await stage.actor('waiter')).block('table t');
    await holdMany(stage, locks);
    return work(stage, root);
  });

async function snapshot(uri, root) {
  const run = await runNode([MAIN, 'snapshot', uri], { withMemory: true });
  const [headline] = run.stdout.split('\n');
  if (!headline.includes(`pid ${root.pid} `) || !headline.includes('blocks 1 session on table public.t'))
    throw new Error(`the root or its table is not named: ${headline}`);
  return run;
}

async function temporaryMegabytes({ admin }) {
  const { rows } = await admin.query('select sum(temp_bytes) as bytes from pg_stat_database');
  return rows[0].bytes / 2 ** 20;
}

/** Runs a client to its end, and measures what its backend used. */
async function onServer(stage, client) {
  const { pid } = stage.server.postmaster;
  const [millis, megabytes] = [reapedCpuMillis(pid), await temporaryMegabytes(stage)];
  const result = await client();
  while (reapedCpuMillis(pid) - millis < 100) await sleep(50);
  return {
    ...result,
    serverMillis: reapedCpuMillis(pid) - millis,
    temporary: (await temporaryMegabytes(stage)) - megabytes,
  };
}

async function snapshots(stage, root) {
  const count = async () => (await stage.session('count', 'select count(*) from pg_locks')).client.end();
  const pairs = await repeat(RUNS, async () => [
    await onServer(stage, () => snapshot(stage.uri, root)),
    await onServer(stage, count),
  ]);
  const [ours, counts] = [0, 1].map((side) => (field) => median(pairs.map((pair) => pair[side][field])));
  const what = 'snapshot beside 1,000,000 locks';
  return [
    line(
      `${what}: server time, to count(*) of pg_locks`,
      ours('serverMillis'),
      counts('serverMillis'),
      'ms',
      2,
    ),
    line(`${what}: temporary files, to those of count(*)`, ours('temporary'), counts('temporary'), 'MB', 0),
    line(`${what}: peak memory, to 120 MB`, ours('megabytes'), 120, 'MB', 1),
  ];
}

async function slowLinks(stage, root) {
  const timed = async (link) => (await throughLink(stage, link, (uri) => snapshot(uri, root))).millis;
  const near = await timed({});
  const what = (link) => `snapshot beside 50,000 locks at ${link}: time to the right verdict, to loopback`;
  return [
    line(what('10 Mbit/s'), await timed({ bitsPerSecond: 10e6 }), near, 'ms'),
    line(what('1 s a round trip'), await timed({ roundTripMillis: 1000 }), near, 'ms'),
  ];
}

const recording = (stage) =>
  withDirectory(async (directory) => {
    const path = join(directory, 'locks.wgr');
    const recorder = new Recorder(new Writer(path, {}), {});
    await withMonitor([stage.uri], {}, (monitor) =>
      repeat(RECORDED_LOOKS, async () => {
        const verdict = await monitor.next();
        recorder.add(monitor.looks.at(-1), verdict);
      }),
    );
    await recorder.close();
    const megabytes = (statSync(path).size / RECORDED_LOOKS) * (86_400 / 1e6);
    return line('Recording 200,000 locks that do not change: a day, to 50 MB', megabytes, 50, 'MB', 1);
  });

export const run = async () => [
  ...(await beside(1_000_000, true, snapshots)),
  ...(await beside(50_000, true, slowLinks)),
  await beside(200_000, true, recording),
];
