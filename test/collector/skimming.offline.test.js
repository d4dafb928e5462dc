import { expect, onTestFinished, test } from 'vitest';
import { ALL_TIME } from '../../dist/collector/activity/account.js';
import { judgeAll } from '../../dist/collector/recording/cursor.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { Skimmer } from '../../dist/collector/recording/skimmer.js';
import { looksOf, recordLooks } from '../support/recordings.js';

const changed = (look, change) => ({
  ...look,
  instances: look.instances.map((instance) => ({ ...instance, ...change(instance) })),
});
const quiet = (look) => changed(look, () => ({ backends: [], locks: [] }));
const down = (look) =>
  changed(quiet(look), () => ({
    source: 'none',
    failure: 'unavailable',
    blindSpots: [{ what: 'cannot be read', fix: 'start it' }],
  }));
const workingOn = (look) =>
  changed(look, ({ backends, clock }) => ({
    locks: [],
    backends: backends
      .filter(({ state }) => state === 'idle in transaction')
      .map((backend) => ({ ...backend, transactionStartedAt: clock - 9000, stateChangedAt: clock - 100 })),
  }));

function judged(looks) {
  const recording = new Recording(recordLooks(looks));
  onTestFinished(() => recording.close());
  const run = (skimmer) => [...judgeAll(recording, undefined, ALL_TIME, skimmer)];
  return { whole: run(), skimmed: run(new Skimmer(recording, ALL_TIME)) };
}

test('a long period is sampled, but for its findings, its outages and the statements of lasting transactions', () => {
  const { whole, skimmed } = judged([
    ...[...looksOf(['lock-queue', 700])].map((look, second) =>
      second === 203 ? down(look) : second === 405 ? workingOn(look) : quiet(look),
    ),
    ...[...looksOf(['lock-queue', 700], ['lock-queue', 600])]
      .slice(700)
      .map((look, second) => (second < 3 ? look : quiet(look))),
  ]);
  const found = (steps) =>
    steps.flatMap(({ index, verdict }) => verdict.findings.map(({ summary }) => [index, summary]));
  expect(found(whole).length).toBeGreaterThan(0);
  expect(found(skimmed)).toEqual(found(whole));
  const indexes = skimmed.map(({ index }) => index);
  expect(indexes).toEqual(expect.arrayContaining([0, 203, 204, 405, 1299]));
  expect(indexes.length).toBeLessThan(whole.length / 4);
  expect(Math.max(...indexes.slice(1).map((index, at) => index - indexes[at]))).toBe(8);
});

test('a short period is judged whole', () => {
  expect(judged([...looksOf(['lock-queue', 100])].map(quiet)).skimmed).toHaveLength(100);
});
