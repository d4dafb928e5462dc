import { fileURLToPath } from 'node:url';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Metrics } from '../../dist/collector/telemetry/metrics.js';
import { PrometheusEndpoint } from '../../dist/collector/telemetry/prometheus.js';
import { judgeEach, judgeLooks, readCapture, track } from '../../dist/samples/capture.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { modelledTurns } from '../support/modelled-turns.js';
import { readLooks } from '../support/recordings.js';
import { snapshotOf } from '../support/snapshots.js';
import { scrape, valueOf } from '../support/watching.js';

test('on PostgreSQL 13, which does not date waits, a still chain of row waits is blocked by its root', () => {
  const looks = readLooks(fileURLToPath(new URL('../captures/postgresql-13-row-chain.wgr', import.meta.url)));
  const { findings, instances } = judgeLooks(looks);
  expect(Math.floor(instances[0].engine.versionNumber / 10_000)).toBe(13);
  expect(findings).toMatchObject([
    { kind: 'blocked', roots: [{ backend: { application: 'root' } }], blocked: { length: 5 } },
  ]);
});

const LOCK_MANAGER = { type: 'LWLock', name: 'LockManager' };

const queueLengthsIn = (looks) =>
  judgeEach(looks).map(({ findings }) => findings.map(({ queue }) => queue.length));

/** Of the look's waiters, oldest first, those that `pick` gives are out of the lock table. */
function wake({ instances: [instance] }, pick, waitEvent = LOCK_MANAGER) {
  const waiters = instance.backends.filter((backend) => backend.waitEvent?.type === 'Lock');
  const awake = pick(waiters.sort((a, b) => a.queryStartedAt - b.queryStartedAt));
  for (const backend of awake) backend.waitEvent = waitEvent;
  instance.locks = instance.locks.filter(
    (lock) => lock.granted || !awake.some(({ pid }) => pid === lock.pid),
  );
}

test.for([
  ['one look finds most of it', 1, (waiters) => waiters.slice(8)],
  ['three looks running find most of it', 3, (waiters) => waiters.slice(8)],
  ['three looks running find all of it', 3, (waiters) => waiters],
  ['one look finds those who have just come back', 1, (waiters) => waiters.slice(-6)],
])("a hot row's queue keeps its length when %s awake", ([, turns, pick]) => {
  const looks = readCapture('hot-row').slice(0, 14);
  for (const look of looks.slice(-turns)) wake(look, pick);
  expect(queueLengthsIn(looks).slice(-turns)).toEqual(Array(turns).fill([39]));
});

test('the metrics of a hot row do not dip at a turn', async () => {
  const looks = readCapture('hot-row').slice(0, 14);
  wake(looks.at(-1), (waiters) => waiters.slice(8));
  const [endpoint, port] = [new PrometheusEndpoint(), await freePort()];
  onTestFinished(() => endpoint.close());
  await endpoint.listen({ host: '127.0.0.1', port });
  const metrics = new Metrics(endpoint.meter);
  for (const update of track(looks)) metrics.add(update);
  const page = await scrape(port);
  expect(['waiters', 'blocked_sessions'].map((name) => valueOf(page, `waitgraph_${name}`))).toEqual([39, 39]);
});

test('a queue ends after one more look when its waiters have all been let go to work', () => {
  const looks = readCapture('hot-row').slice(0, 14);
  for (const look of looks.slice(-2)) wake(look, (waiters) => waiters, null);
  expect(queueLengthsIn(looks).slice(-2)).toEqual([[39], []]);
});

test('a queue that stays short is shown as it is from the fourth look', () => {
  const looks = readCapture('hot-row').slice(0, 14);
  for (const look of looks.slice(-4)) wake(look, (waiters) => waiters.slice(20), null);
  expect(queueLengthsIn(looks).slice(-4)).toEqual([[39], [39], [39], [20]]);
});

describe.for([
  ['run', null],
  ['wait for the lock table', LOCK_MANAGER],
])('after a look at a turn, when all the waiters for a hot row %s', ([, waitEvent]) => {
  function withTurnAt(index) {
    const looks = readCapture('hot-row');
    wake(looks.at(index), (waiters) => waiters, waitEvent);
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
