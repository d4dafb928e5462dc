import { fileURLToPath } from 'node:url';
import { describe, expect, test } from 'vitest';
import { judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { modelledTurns } from '../support/modelled-turns.js';
import { readLooks } from '../support/recordings.js';
import { snapshotOf } from '../support/snapshots.js';

test('on PostgreSQL 13, which does not date waits, a still chain of row waits is blocked by its root', () => {
  const looks = readLooks(fileURLToPath(new URL('../captures/postgresql-13-row-chain.wgr', import.meta.url)));
  const { findings, instances } = judgeLooks(looks);
  expect(Math.floor(instances[0].engine.versionNumber / 10_000)).toBe(13);
  expect(findings).toMatchObject([
    { kind: 'blocked', roots: [{ backend: { application: 'root' } }], blocked: { length: 5 } },
  ]);
});

test('a look that finds most of a hot row awake at a turn does not shorten its queue', () => {
  const looks = readCapture('hot-row');
  const [instance] = looks.at(-1).instances;
  const awake = new Set(instance.locks.flatMap(({ pid, granted }) => (granted ? [] : pid)).slice(8));
  instance.locks = instance.locks.filter(({ pid, granted }) => granted || !awake.has(pid));
  const lengthsIn = (seen) => judgeLooks(seen).findings.map(({ queue }) => queue.length);
  expect([lengthsIn(looks.slice(0, -1)), lengthsIn(looks)]).toEqual([[38], [38]]);
});

describe.for([
  ['run', null],
  ['wait for the lock table', { type: 'LWLock', name: 'LockManager' }],
])('after a look at a turn, when all the waiters for a hot row %s', ([, waitEvent]) => {
  function withTurnAt(index) {
    const looks = readCapture('hot-row');
    const [instance] = looks.at(index).instances;
    instance.locks = instance.locks.filter(({ granted }) => granted);
    for (const backend of instance.backends)
      if (backend.waitEvent?.type === 'Lock') backend.waitEvent = waitEvent;
    return looks;
  }
  const agesIn = ({ findings }) =>
    findings.map(({ kind, lastedMillis, stuck }) => [kind, lastedMillis, stuck]);
  const age = () => judgeLooks(readCapture('hot-row')).findings[0].lastedMillis;

  test('the queue keeps its age', () => {
    expect(agesIn(judgeLooks(withTurnAt(-2)))).toEqual([['contended', age(), true]]);
  });

  test('a snapshot that began with that look takes a third', () => {
    expect(agesIn(snapshotOf(withTurnAt(-3).slice(-3)))).toEqual([['contended', age(), true]]);
  });
});

test.for(['lock-queue', 'row-lock'])(
  'the holder in %s is not accused once a torn look shows its commit',
  (name) => {
    const { pid } = judgeLooks(readCapture(name)).findings[0].roots[0].backend;
    const looks = readCapture(name);
    const [{ backends, clock }] = looks.at(-1).instances;
    const committed = { state: 'idle', query: 'commit', transactionStartedAt: null, hasTransactionId: false };
    Object.assign(
      backends.find((backend) => backend.pid === pid),
      committed,
      { queryStartedAt: clock - 3, stateChangedAt: clock - 2 },
    );
    const { findings, status } = judgeLooks(looks, 0);
    expect(findings.flatMap(({ roots }) => roots.map(({ backend }) => backend?.pid))).not.toContain(pid);
    expect(status).not.toBe('stuck');
  },
);

test.for([
  [2, 2000, 'contended'],
  [2, 3500, 'contended'],
  [3, 1200, 'contended'],
  [3, 3000, 'contended'],
  [2, 250, 'ok'],
  [3, 200, 'ok'],
])(
  '%i clients with turns of %i ms are %s, wherever a hand-over tears a look',
  ([clients, turnMillis, status]) => {
    const lookAt = modelledTurns({ clients, turnMillis, lagMillis: 2 });
    const odd = [];
    for (const looksBefore of [0, 1, 3])
      for (let locksRead = -3; locksRead < 8; locksRead++)
        for (const tornMillis of [0, 5, 9, 14]) {
          const looks = Array.from({ length: 14 }, (_, index) =>
            lookAt(
              100 * turnMillis + locksRead + 537 * (index - looksBefore),
              index === looksBefore ? tornMillis : 0,
            ),
          );
          const verdict = snapshotOf(looks);
          if (verdict.status !== status)
            odd.push(`${looksBefore} ${locksRead} ${tornMillis}: ${verdict.headline}`);
        }
    expect(odd).toEqual([]);
  },
);
