import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import fc from 'fast-check';
import { expect, onTestFinished, test } from 'vitest';
import { startWaitgraph, waitgraph } from '../support/cli.js';
import { deadlockLoad } from '../support/deadlocks.js';
import { createTables, LOGGING, logsOf } from '../support/night.js';
import { readLooks, temporaryFile } from '../support/recordings.js';
import { extraStage, usePostgres } from '../support/servers.js';

const SEED = Number(process.env.DEADLOCK_SEED ?? 1);
const TIMEOUT_MILLIS = Number(process.env.DEADLOCK_TIMEOUT_MS ?? 200);
const ROUNDS = Number(process.env.DEADLOCK_ROUNDS ?? 3);
const SETTINGS = { ...LOGGING, log_destination: 'stderr', log_lock_waits: SEED % 3 ? 'on' : 'off' };
const world = usePostgres(SETTINGS);

async function startRecording(uris, interval) {
  const path = temporaryFile();
  const { child, output, ended } = startWaitgraph(['record', ...uris, '-o', path, '--interval', interval]);
  onTestFinished(() => child.kill());
  await expect.poll(() => output.stderr).toContain('recording to');
  const counters = () =>
    readLooks(path)
      .findLast(Boolean)
      .instances.map(({ deadlocks }) => deadlocks);
  const counted = () => counters().flatMap((each) => Object.values(each ?? { unread: NaN }));
  const until = (total) => expect.poll(() => counted().reduce((a, b) => a + b, 0)).toBe(total);
  return { path, until, stop: () => child.kill('SIGINT') && ended };
}

function copyOf(path) {
  const copy = temporaryFile('copy');
  copyFileSync(path, copy);
  return copy;
}

test('a load that deadlocks N times reports N, from any mix of inputs', { timeout: 600_000 }, async () => {
  const { stage: east } = world;
  const west = await east.otherServer('primary', SETTINGS);
  const eastToo = await extraStage(east.server, 'second');
  await Promise.all([east, west, eastToo].map(createTables));
  await east.admin.query("insert into accounts values (3, ''), (4, '')");
  const draws = fc.sample(fc.noBias(fc.nat(999)), { seed: SEED, numRuns: 1000 });
  const play = async (westFacts) => {
    const load = (stage, facts) =>
      deadlockLoad(stage, {
        times: ROUNDS,
        // Some last for several looks, and some for less than one.
        timeout: stage === eastToo ? 700 : TIMEOUT_MILLIS,
        lead: () => [0, 0, TIMEOUT_MILLIS / 2, 1200][draws.pop() % 4],
        isFresh: () => draws.pop() % 3 === 0,
        ...facts,
      });
    const [a, b, c, d] = await Promise.all([
      load(east),
      load(east, { rows: [3, 4] }),
      load(eastToo),
      load(west, westFacts),
    ]);
    return [a + b + c, d];
  };

  const [both, eastOnly] = await Promise.all([
    startRecording([east.uri, west.uri], '1s'),
    startRecording([east.uri], '500ms'),
  ]);
  await Promise.all([both.until(0), eastOnly.until(0)]);
  // A log is known to be another server's only if one of its processes lived through a look.
  const early = await play({ lead: () => 1200, isFresh: () => false });
  const [eastLog, westLog] = [east, west].map(({ server }) => logsOf(server)[0]);
  const logged = (path) => readFileSync(path, 'utf8').match(/ERROR: {2}deadlock detected/g)?.length;
  await expect.poll(() => [eastLog, westLog].map(logged)).toEqual(early);
  const [partial, earlyLog] = [both.path, eastLog].map(copyOf);
  const late = await startRecording([east.uri.replace('127.0.0.1', 'localhost')], '700ms');
  await Promise.all([late.until(early[0]), eastOnly.until(early[0])]);
  await eastOnly.stop();
  const later = await play();
  const [onEast, onWest] = early.map((errors, index) => errors + later[index]);
  expect([onEast, onWest]).toEqual([6 * ROUNDS, 2 * ROUNDS]);
  await Promise.all([both.until(onEast + onWest), late.until(onEast)]);
  await Promise.all([both.stop(), late.stop()]);
  await expect.poll(() => [eastLog, westLog].map(logged)).toEqual([onEast, onWest]);
  const lateLog = temporaryFile('late.log');
  writeFileSync(lateLog, readFileSync(eastLog).subarray(readFileSync(earlyLog).length));

  const all = onEast + onWest;
  const mixes = {
    'a recording of two servers': [all, both.path],
    'a recording of one': [early[0], eastOnly.path],
    'a log': [onEast, eastLog],
    'two logs': [all, eastLog, westLog],
    'a recording and its log': [early[0], eastOnly.path, earlyLog],
    'a recording and both logs': [all, westLog, both.path, eastLog],
    'a recording and one log of two': [all, both.path, westLog],
    'a log that ends sooner': [all, earlyLog, both.path],
    'a log that begins later': [all, both.path, lateLog],
    'a log that goes on for longer': [onEast, eastOnly.path, eastLog],
    'a log that begins sooner': [onEast, late.path, eastLog],
    'a log of the time before': [onEast, late.path, earlyLog],
    "another server's log": [early[0] + onWest, eastOnly.path, westLog],
    'a copy and a partial copy': [all, partial, both.path, copyOf(both.path)],
    'two recorders by two addresses, one after the other': [onEast, late.path, eastOnly.path],
    everything: [all, late.path, eastLog, partial, eastOnly.path, westLog, both.path, earlyLog],
  };
  const [counts, reports] = [{}, {}];
  for (const [name, [, ...paths]] of Object.entries(mixes)) {
    reports[name] = JSON.parse((await waitgraph(['report', ...paths, '--format', 'json'])).stdout);
    counts[name] = reports[name].totals.find(({ kind }) => kind === 'deadlock').incidents;
  }
  expect(counts).toEqual(Object.fromEntries(Object.entries(mixes).map(([name, [count]]) => [name, count])));
  expect(reports['a copy and a partial copy'].incidents).toEqual(
    reports['a recording of two servers'].incidents,
  );
});
