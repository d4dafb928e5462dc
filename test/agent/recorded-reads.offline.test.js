import { expect, test } from 'vitest';
import { judgeLooks } from '../../dist/samples/capture.js';
import { GREENPLUM_ANSWERS, slices } from '../support/answers.js';
import { loadReads, replayReads } from '../support/recorded-reads.js';
import { shapes } from '../support/servers.js';

const FINDINGS = {
  'motion-deadlock': 'deadlock',
  'motion-deadlock-tcp': 'deadlock',
  'shared-scan-deadlock': 'deadlock',
  'slow-producer': 'blocked',
  'orphaned-consumer': 'orphaned',
  'cross-segment': 'deadlock',
};
const MOTION_DEADLOCKS = ['motion-deadlock', 'motion-deadlock-tcp'];

const looksOf = (name) => replayReads(loadReads(name));
const executorsIn = (looks) =>
  looks
    .at(-1)
    .instances.flatMap(({ segment, backends, peerLists }) =>
      backends.flatMap(({ pid, session, executor }) =>
        executor ? { segment, pid, session, peerLists, slice: executor.slice, ...executor.memory } : [],
      ),
    );
const peersOf = (peers) => peers.map(({ segment, pid }) => `${segment}:${pid}`).sort();
const shapesOf = (looks) => {
  const verdict = judgeLooks(looks);
  return shapes(verdict, { a: verdict.queries[0].coordinator.backend });
};

test.for(Object.entries(FINDINGS))('the reads of %s are whole, and come to: %s', ([name, finding]) => {
  const looks = looksOf(name);
  expect(looks.flatMap(({ instances }) => instances.flatMap(({ blindSpots }) => blindSpots))).toEqual([]);
  expect(judgeLooks(looks).findings.map(({ kind }) => kind)).toEqual([finding]);
});

test.for(Object.keys(GREENPLUM_ANSWERS))('the reads of %s accuse the right processes', (name) => {
  expect(shapesOf(looksOf(name))).toEqual(GREENPLUM_ANSWERS[name]);
});

test('over TCP, every process of the query is in the deadlock or behind it', () => {
  const [{ roots, blocked }] = shapesOf(looksOf('motion-deadlock-tcp'));
  expect([...roots, ...blocked].sort()).toEqual(['a', ...slices([1, 2, 3])]);
});

test.for(MOTION_DEADLOCKS)('in %s, each wait names processes of the slice across its motion', (name) => {
  const executors = executorsIn(looksOf(name));
  expect(executors).toHaveLength(10);
  for (const { slice, wait, peerLists } of executors) {
    // The coordinator gathers from the joins, which slices 1 and 2 feed.
    const [kind, across] = slice === 0 ? ['receive', [3]] : slice === 3 ? ['receive', [1, 2]] : ['send', [3]];
    expect(wait.kind).toBe(kind);
    expect(kind === 'send' ? [slice] : across).toContain(wait.motion);
    const peers = peersOf(peerLists[wait.senders ?? wait.receivers]);
    const farSlice = kind === 'send' ? 3 : wait.motion;
    expect(peers).not.toEqual([]);
    expect(peersOf(executors.filter((other) => other.slice === farSlice))).toEqual(
      expect.arrayContaining(peers),
    );
  }
});

test.for([...MOTION_DEADLOCKS, 'slow-producer', 'orphaned-consumer'])(
  'the plan outline of %s is what EXPLAIN shows',
  (name) => {
    const reads = loadReads(name);
    const text = reads.explain.join('\n');
    const motions = [...text.matchAll(/(\w+) Motion \S+ +\(slice(\d+)/g)].map(([, type, slice]) => [
      slice,
      type.toLowerCase(),
    ]);
    const shares = {};
    for (const [, slice, share, produces] of text.matchAll(
      /share slice:id (\d+):(\d+)\).*(\n *-> +Materialize)?/g,
    )) {
      shares[share] ??= { producer: null, consumers: [] };
      if (produces) shares[share].producer = Number(slice);
      else shares[share].consumers.push(Number(slice));
    }
    const coordinator = executorsIn(replayReads(reads)).find(({ segment }) => segment === -1);
    expect(coordinator.plan).toEqual({ motions: Object.fromEntries(motions), shares });
  },
);

test.for([
  ['slow-producer', 'consumer', slices([1], [0])],
  ['shared-scan-deadlock', 'producer', slices([2], [-1])],
])('in %s, a %s waits for the shared scan that it has open', ([name, role, expected]) => {
  const waiters = executorsIn(looksOf(name)).filter(
    ({ wait }) => wait?.kind === 'share' && wait.role === role,
  );
  expect(waiters.map(({ slice, segment }) => `slice ${slice} on seg${segment}`)).toEqual(expected);
  for (const { wait, openShares } of waiters) expect(openShares).toEqual([wait.share]);
});

test.for([...MOTION_DEADLOCKS, 'slow-producer'])(
  "in %s, the coordinator's executors are those that SQL lists",
  (name) => {
    const [coordinator, ...executors] = executorsIn(looksOf(name));
    const placed = (list) => list.map(({ segment, pid, slice }) => `${slice} ${segment}:${pid}`).sort();
    expect(placed(coordinator.dispatches.flat())).toEqual(placed(executors));
  },
);

test('a coordinator backend waits for the executor that pg_locks shows waiting', () => {
  const looks = looksOf('cross-segment');
  const executors = executorsIn(looks);
  const waiters = looks
    .at(-1)
    .instances.flatMap(({ segment, locks }) =>
      locks.flatMap(({ pid, granted }) => (granted ? [] : { segment, pid })),
    );
  expect(waiters).toHaveLength(2);
  for (const waiter of waiters) {
    const { session } = executors.find(({ pid }) => pid === waiter.pid);
    const coordinator = executors.find((other) => other.segment === -1 && other.session === session);
    expect(coordinator.wait).toEqual({ kind: 'dispatch', executors: [waiter], sending: false });
  }
});

test('memory that holds nonsense is a torn read, and shows no wait', () => {
  const reads = loadReads('motion-deadlock');
  for (const question of Object.keys(reads.answers).filter((key) => key.startsWith('memory'))) {
    // Variables stay as they are, and every struct is overwritten.
    if (reads.answers[question].length > 16)
      reads.answers[question] = reads.answers[question].replace(/./g, 'f');
  }
  const torn = new Proxy(reads.answers, {
    has: () => true,
    get: (answers, question) => answers[question] ?? 'ff'.repeat(Number(question.split(' ')[3])),
  });
  const executors = executorsIn(replayReads({ ...reads, answers: torn }));
  expect(executors.map(({ wait, progress }) => [wait, progress])).toEqual(Array(10).fill([null, null]));
});
