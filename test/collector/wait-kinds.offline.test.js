import { expect, test } from 'vitest';
import { WAIT_RULES } from '../../dist/collector/engines/wait-kinds.js';
import { summarise } from '../../dist/collector/advice/summary.js';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';

test('no wait event belongs to two kinds', () => {
  for (const part of ['byName', 'byType']) {
    const keys = Object.values(WAIT_RULES).flatMap(({ events }) => [...(events?.[part].keys() ?? [])]);
    expect(keys).toEqual([...new Set(keys)]);
  }
});

test("a session that is deadlocked with itself is not described in another kind's words", () => {
  const [finding] = judgeLooks(readCapture('buffer-pin')).findings;
  const [vacuum, other] = finding.cycle.toSorted((a) => (a.wait.kind === 'buffer-pin' ? -1 : 1));
  other.owner = vacuum;
  expect(summarise(finding)).toMatch(
    new RegExp(`^pid ${vacuum.backend.pid} is deadlocked with itself: .*a pin on a page`),
  );
});

test.for(SAMPLES.map(({ name }) => name))('the verdict on %s is plain data', (name) => {
  const verdict = judgeLooks(readCapture(name));
  expect(structuredClone(verdict)).toStrictEqual(verdict);
});

test('an answer about a later wait of the same statement makes no deadlock', () => {
  const looks = readCapture('lock-queue');
  const [{ locks, blockers }] = looks.at(-1).instances;
  const waiterFor = (wanted) => locks.find(({ granted, mode }) => !granted && mode === wanted).pid;
  blockers[waiterFor('AccessExclusiveLock')] = [waiterFor('AccessShareLock')];
  expect(judgeLooks(looks).findings.map(({ kind }) => kind)).toEqual(['blocked']);
});
