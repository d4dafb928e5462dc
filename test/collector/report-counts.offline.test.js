import { writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { Recorder } from '../../dist/collector/recording/recorder.js';
import { Writer } from '../../dist/collector/recording/writer.js';
import { readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { looksOf, recordLooks, START, temporaryFile } from '../support/recordings.js';
import { reportOn } from '../support/reports.js';

const changed = (look, change) => ({
  ...look,
  instances: look.instances.map((instance) => ({ ...instance, ...change(instance) })),
});
const quiet = (look) => changed(look, () => ({ backends: [], locks: [] }));
const later = (looks, millis) =>
  looks.map((look) => ({
    ...changed(look, ({ clock }) => ({ clock: clock + millis })),
    takenAt: look.takenAt + millis,
  }));
const byName = (looks) => JSON.parse(JSON.stringify(looks).replaceAll(/"127\.0\.0\.1(:\d+)?"/g, '"db$1"'));
const anotherServer = (looks) => looks.map((look) => changed(look, () => ({ identity: '1/5432' })));
const countsOf = ({ totals }) => Object.fromEntries(totals.map(({ kind, incidents }) => [kind, incidents]));
const figuresOf = ({ totals, time }) => [totals, time.sessionSeconds, time.watchedSeconds];

const QUEUE = [...looksOf(['lock-queue', 21])];
const [WAITER, HOLDER] = [false, true].map(
  (granted) =>
    QUEUE[0].instances[0].locks.find((lock) => lock.granted === granted && lock.object === 'table public.t')
      .pid,
);

/** A look a second, in which the counters are as `countersAt` says. */
const counting = (looks, countersAt) =>
  looks.map((look, second) => changed(look, () => ({ deadlocks: countersAt(second) })));

/** Each message is [second, pid, text]. */
function logOf(messages) {
  const path = temporaryFile('server.log');
  const timeOf = (second) =>
    new Date(START + second * 1000 + 7).toISOString().replace('T', ' ').replace('Z', ' UTC');
  writeFileSync(path, messages.map(([second, pid, text]) => `${timeOf(second)} [${pid}] ${text}\n`).join(''));
  return path;
}
const deadlockAt = (second, a, b) => [
  [second, a, 'ERROR:  deadlock detected'],
  [
    second,
    a,
    `DETAIL:  Process ${a} waits for ShareLock on transaction 7; blocked by process ${b}.\n\tProcess ${b} waits for ShareLock on transaction 8; blocked by process ${a}.`,
  ],
];
const waitOf = (pid, from, until) => [
  [
    from + 1,
    pid,
    `LOG:  process ${pid} still waiting for AccessShareLock on relation ${Math.ceil(until)} of database 2 after 1000.0 ms`,
  ],
  [from + 1, pid, `DETAIL:  Process holding the lock: ${HOLDER}. Wait queue: ${pid}.`],
  [
    until,
    pid,
    `LOG:  process ${pid} acquired AccessShareLock on relation ${Math.ceil(until)} of database 2 after ${(until - from) * 1000}.0 ms`,
  ],
];

describe('several recordings', () => {
  test.for(SAMPLES)('of $name, by two addresses, cost what one does', async ({ name }) => {
    const looks = readCapture(name);
    const path = recordLooks(looks);
    expect(figuresOf(await reportOn(recordLooks(byName(looks)), path))).toEqual(
      figuresOf(await reportOn(path)),
    );
  });

  test.for([
    ['a part of it', QUEUE, QUEUE.slice(0, 8)],
    ['one that takes over from another', QUEUE.slice(0, 12), byName(QUEUE.slice(7))],
    ['one that looks at other times', QUEUE, later(QUEUE.slice(3, 15), 400)],
  ])('tell one incident with %s', async ([, ...parts]) => {
    const paths = parts.map((looks) => recordLooks(looks));
    const report = await reportOn(...paths);
    expect(figuresOf(report)).toEqual([[{ kind: 'blocked', incidents: 1, sessionSeconds: 40 }], 40, 20]);
    expect(report.incidents).toMatchObject([{ sessions: 2, roots: [{ pid: HOLDER }] }]);
    expect(report.time.roots).toHaveLength(1);
    expect((await reportOn(...paths.toReversed())).incidents).toEqual(report.incidents);
  });

  test('tell one incident that lasts from one into the next, and charge what was watched', async () => {
    const report = await reportOn(recordLooks(QUEUE.slice(0, 6)), recordLooks(QUEUE.slice(15)));
    expect(figuresOf(report)).toEqual([[{ kind: 'blocked', incidents: 1, sessionSeconds: 20 }], 20, 10]);
  });

  test('keep two servers apart that have one address and the same pids', async () => {
    const report = await reportOn(recordLooks(QUEUE), recordLooks(anotherServer(QUEUE)));
    expect(figuresOf(report)).toEqual([[{ kind: 'blocked', incidents: 2, sessionSeconds: 80 }], 80, 20]);
  });
});

test('a wait that is first seen when it is a second old is one incident', async () => {
  const looks = QUEUE.slice(0, 6).map((look, second) =>
    changed(look, ({ backends, locks }) => ({
      backends: backends.filter(({ pid }) => second > 1 || pid === HOLDER),
      locks: second > 1 ? locks : [],
    })),
  );
  expect(countsOf(await reportOn(recordLooks(looks)))).toEqual({ blocked: 1 });
});

describe('the counters of deadlocks', () => {
  const DEADLOCK = [...looksOf(['deadlock', 150])];
  const members = DEADLOCK[0].instances[0].backends.filter(({ application }) =>
    /billing|shipping/.test(application),
  );
  const { database } = members[0];
  const seenUntil = (end) => DEADLOCK.map((look, second) => (second < end ? look : quiet(look)));
  const count = async (...inputs) =>
    countsOf(await reportOn(...inputs.map((input) => (Array.isArray(input) ? recordLooks(input) : input))));

  test('count each of a step, in each database, through a reset, and once for two recorders', async () => {
    const steps = [{ a: 5 }, { a: 8, b: 2 }, { b: 2 }, { a: 1, b: 302 }];
    const looks = counting(seenUntil(0).slice(0, 8), (second) => steps[second >> 1]);
    expect(await count(looks)).toEqual({ deadlock: 306 });
    expect(await count(looks, later(looks, 300))).toEqual({ deadlock: 306 });
  });

  test('add nothing for one that looks saw, however long it lasted', async () => {
    expect(
      await count(counting(seenUntil(120), (second) => (second > 130 ? { [database]: 1 } : {}))),
    ).toEqual({ deadlock: 1 });
  });

  test('add nothing for one whose victim stays in its failed transaction', async () => {
    const failed = [{ ...members[0], state: 'idle in transaction (aborted)', waitEvent: null }];
    const looks = seenUntil(4).map((look, second) =>
      second >= 4 && second < 140 ? changed(look, () => ({ backends: failed })) : look,
    );
    expect(await count(counting(looks, (second) => (second > 140 ? { [database]: 1 } : {})))).toEqual({
      deadlock: 1,
    });
  });

  test.for([
    ['in another database', seenUntil(4), { other: 1 }],
    ['while the one that looks see goes on', DEADLOCK, { [database]: 1 }],
  ])('add one %s', async ([, looks, counters]) => {
    expect(await count(counting(looks.slice(0, 10), (second) => (second > 5 ? counters : {})))).toEqual({
      deadlock: 2,
    });
  });

  test('are not needed to tell two deadlocks of the same sessions apart', async () => {
    expect(await count([...looksOf(['deadlock', 4], ['deadlock', 4])])).toEqual({ deadlock: 2 });
  });

  test('that come late for deadlocks from before the recording add nothing to the log', async () => {
    const looks = counting(seenUntil(0).slice(0, 20), (second) => ({ [database]: second < 9 ? 1 : 3 }));
    expect(await count(looks, logOf([-3, -2, -1].flatMap((second) => deadlockAt(second, 11, 12))))).toEqual({
      deadlock: 3,
    });
  });

  test('agree with a log of more deadlocks than are listed', async () => {
    const looks = counting(seenUntil(0), (second) => ({ [database]: Math.min(240, 2 * second) }));
    const log = logOf(
      Array.from({ length: 240 }, (_, index) =>
        deadlockAt(0.2 + index / 2, 1000 + index, 2000 + index),
      ).flat(),
    );
    expect(await count(looks, log)).toEqual({ deadlock: 240 });
  });
});

describe('a recording and a log', () => {
  test.for([0, 200])('have a probed deadlock once, though a later look took %i ms', async (millis) => {
    const path = temporaryFile();
    const recorder = new Recorder(new Writer(path, {}), {});
    const victim = {
      event: 'cancel',
      reason: 'deadlock',
      time: START + 2007,
      waitedUs: 50_000,
      pid: WAITER,
      server: QUEUE[0].instances[0].server,
      type: 'transactionid',
      key: ['0x7', '0x0'],
      tag: 'transactionid 7',
      object: 'transaction 7',
      mode: 'ShareLock',
    };
    for (const [second, look] of QUEUE.slice(0, 6).map(quiet).entries()) {
      const clock = look.takenAt - (second === 5 ? millis : 0);
      recorder.add(
        changed(look, () => ({ clock })),
        { findings: [] },
      );
      if (second === 3) recorder.addEvents([victim], look.takenAt);
    }
    recorder.close();
    expect(countsOf(await reportOn(path))).toEqual({ deadlock: 1 });
    expect(countsOf(await reportOn(path, logOf(deadlockAt(2, WAITER, HOLDER))))).toEqual({ deadlock: 1 });
  });

  test('have each of more incidents than are listed once', async () => {
    const onlyHolder = (look) =>
      changed(look, ({ backends, locks }) => ({
        backends: backends.filter(({ pid }) => pid === HOLDER),
        locks: locks.filter(({ pid }) => pid === HOLDER),
      }));
    const scene = JSON.stringify([
      onlyHolder(QUEUE[0]),
      ...QUEUE.slice(1, 3),
      ...QUEUE.slice(3, 6).map(quiet),
    ]);
    const starts = Array.from({ length: 210 }, (_, index) => 6 * index);
    const recording = recordLooks(
      starts.flatMap((start) =>
        JSON.parse(scene, (key, value) => (/At$|^clock$/.test(key) && value ? value + 1000 * start : value)),
      ),
    );
    const log = logOf(starts.flatMap((start) => waitOf(WAITER, start + 0.5, start + 2.5)));
    expect(countsOf(await reportOn(recording, log))).toEqual({ blocked: 210 });
  });

  test('keep a later wait of the same sessions that no look saw', async () => {
    const recording = recordLooks(QUEUE.map((look, second) => (second < 5 ? look : quiet(look))));
    const report = await reportOn(recording, logOf(waitOf(WAITER, 7, 9)));
    expect([countsOf(report), report.time.loggedSessionSeconds]).toEqual([{ blocked: 2 }, 2]);
  });

  test("give an incident the recording's root and the log's length", async () => {
    const { incidents } = await reportOn(recordLooks(QUEUE.slice(0, 4)), logOf(waitOf(WAITER, -30, 30)));
    expect(incidents).toMatchObject([
      { sessionSeconds: 60, roots: [{ pid: HOLDER, application: 'report' }], ending: { kind: 'released' } },
    ]);
  });
});
