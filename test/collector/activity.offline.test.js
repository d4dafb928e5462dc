import { describe, expect, test } from 'vitest';
import { bareBackend } from '../../dist/agent/observation/types.js';
import { TimeAccount } from '../../dist/collector/activity/account.js';
import { shapeOf } from '../../dist/collector/text/statement-shape.js';
import { loadOverTime, summariseTime } from '../../dist/collector/activity/summary.js';
import { Cursor } from '../../dist/collector/recording/cursor.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { redactLiterals } from '../../dist/collector/text/redact.js';
import { captureFile, judgeEach, judgeLooks, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { withoutHost } from '../support/servers.js';

function accountOf(verdicts) {
  const account = new TimeAccount();
  for (const verdict of verdicts) account.add(verdict);
  return account;
}
const summaryOf = (looks) => summariseTime(accountOf(judgeEach(looks)));
const sum = (costs) => costs.reduce((total, { sessionMillis }) => total + sessionMillis, 0);
const sessionsIn = ({ sessionMillis, watchedMillis }, cost = { sessionMillis }) =>
  cost.sessionMillis / watchedMillis;

describe('the shape of a statement', () => {
  test.for([
    [
      'update t set v = ? where id = ?',
      "update t  set v = 'a''b'\n where id = -7;",
      '/* x */ update t set v = $2 where id = $1',
    ],
    [
      'select from t where a in (...) and b',
      'select from t where a in (1) and b',
      "select from t where a in('x'::uuid, -2, null) and b",
    ],
    [
      'select from t where (a, b) in (...)',
      'select from t where (a, b) in ((1, 2), (3, 4))',
      "select from t where (a, b) in ((1, 'cut sho",
    ],
    [
      'insert into t values (...) returning id',
      'insert into t values (1, now()) returning id',
      'insert into t values (1, default), (2, true) returning id',
    ],
    ['insert into t values (...)', 'insert into t values (1), (2),', 'insert into t values (1), (2, no'],
    [
      'select a = any (array[...]), ?',
      'select a = any (array[1]), true',
      'select a = any (array[1, 2]), null',
    ],
    [
      'select a - ? from t2 where b is not null and c in (select ?) and d in (e, f)',
      'select a - 1 from t2 where b is not null and c in (select 2) and d in (e, f)',
    ],
    ['alter role r password ?', "alter role r password 'hunter2'", 'alter role r password "hunter2"'],
  ])('%s', ([shape, ...statements]) => {
    for (const sql of statements)
      expect([shapeOf(sql), shapeOf(redactLiterals(sql))]).toEqual([shape, shape]);
  });

  test('does not depend on where the server cut it', () => {
    const cut = (id) => shapeOf(`select ${id}, ${'some_column, '.repeat(200)}`.slice(0, 1023));
    expect(cut(1)).toBe(cut(123456));
  });
});

describe('captures', () => {
  test.for(SAMPLES)('every share of $name is counted once, with and without the host', ({ name }) => {
    for (const looks of [readCapture(name), readCapture(name).map(withoutHost)]) {
      const { watchedMillis, sessionMillis, kinds, top } = summaryOf(looks);
      expect(watchedMillis).toBe(looks.at(-1).takenAt - looks[0].takenAt);
      for (const costs of [kinds, top.wait, top.statement, top.application])
        expect(sum(costs)).toBeCloseTo(sessionMillis);
      expect(sum(top.root)).toBeLessThanOrEqual(sessionMillis + 1e-6);
    }
  });

  test('all of a lock queue is charged to the holder at its head', () => {
    const [{ roots, blocked }] = judgeLooks(readCapture('lock-queue')).findings;
    const summary = summaryOf(readCapture('lock-queue'));
    expect(summary.top.root).toMatchObject([
      { name: expect.stringContaining(roots[0].label), statement: shapeOf(roots[0].backend.query) },
    ]);
    expect(sessionsIn(summary, summary.top.root[0])).toBeCloseTo(blocked.length);
  });

  test('a queue that moves is charged to its holders as a party', () => {
    const summary = summaryOf(readCapture('hot-row'));
    expect(summary.top.root[0].name).toBe('checkout sessions: update t set v = v + ? where id = ?');
    expect(summary.top.object[0].name).toBe('rows of table public.t in demo');
    expect(sessionsIn(summary, summary.top.root[0])).toBeGreaterThan(33);
  });

  test.for(['motion-deadlock', 'slow-producer', 'hash-barrier'])(
    'the processes of %s are one session',
    (name) => {
      expect(sessionsIn(summaryOf(readCapture(name)))).toBeCloseTo(1);
    },
  );

  test('a deadlock across segments is two sessions that wait for locks', () => {
    const summary = summaryOf(readCapture('cross-segment'));
    expect(summary.kinds).toMatchObject([{ name: 'Lock' }]);
    expect(summary.top.root).toMatchObject([{ name: expect.stringMatching(/^deadlock of pid .* and pid /) }]);
    expect(sessionsIn(summary, summary.top.root[0])).toBeCloseTo(2);
  });

  test('a replay that jumps has the same time behind it as one that was played', () => {
    const recording = new Recording(captureFile('hot-row'));
    const cursor = new Cursor(recording, undefined, recording.looks - 1);
    const soFar = () => summariseTime(cursor.history.time, { from: 0, until: cursor.verdict.takenAt });
    expect(soFar()).toEqual(summaryOf(readCapture('hot-row')));
    cursor.seek(5);
    expect(soFar()).toEqual(summaryOf(readCapture('hot-row').slice(0, 6)));
    recording.close();
  });
});

describe('over time', () => {
  const quiet = judgeLooks(readCapture('advisory'));
  const [instance] = quiet.instances;
  const running = (takenAt, queries, more) => ({
    ...quiet,
    takenAt,
    findings: [],
    nodes: queries.map((query, pid) => ({
      id: String(pid),
      instance,
      wait: null,
      backend: { ...bareBackend(pid), state: 'active', query },
    })),
    ...more,
  });
  const watched = (...verdicts) => summariseTime(accountOf(verdicts)).watchedMillis;
  const at = (...seconds) => seconds.map((second) => running(second * 1000, ['select']));

  test('a look weighs as much as the time that it stands for', () => {
    const { top } = summariseTime(accountOf([running(0, []), running(500, ['a']), running(3500, ['b'])]));
    expect(top.statement).toEqual([
      { name: 'b', sessionMillis: 3000 },
      { name: 'a', sessionMillis: 500 },
    ]);
  });

  test('gaps, a clock that is set back and a lost server count for nothing, but slow looks do', () => {
    expect(watched(...at(0, 1, 600, 601))).toBe(2000);
    expect(watched(...at(100, 101, 50, 51))).toBe(2000);
    expect(watched(...at(0, 1), running(3000, ['select'], { confirmed: false }), ...at(4))).toBe(2000);
    expect(watched(...at(0, 1), running(2000, [], { instances: [{ ...instance, source: 'none' }] }))).toBe(
      1000,
    );
    expect(watched(...at(0, 60, 120, 180))).toBe(120_000);
    const loads = loadOverTime(accountOf(at(0, 5, 55, 60)), { from: 0, until: 60_000 }, 3);
    expect(loads.map((load) => load?.get('CPU'))).toEqual([1, undefined, 1]);
  });

  test('with ever new statements for days, memory is bounded, no time is lost and the costly one stays exact', () => {
    const account = new TimeAccount();
    const [looks, millis] = [Number(process.env.ACTIVITY_LOOKS ?? 25_000), 9000];
    for (let look = 0; look <= looks; look++) account.add(running(look * millis, ['steady', `once_${look}`]));
    expect(account.slots.length).toBeLessThan(1700);
    expect(new Set(account.slots.flatMap(({ uses }) => [...uses.keys()])).size).toBeLessThanOrEqual(20_000);
    const { sessionMillis, top } = summariseTime(account);
    expect(sessionMillis).toBe(2 * looks * millis);
    expect(top.statement[0]).toEqual({ name: 'steady', sessionMillis: looks * millis });
  });
});
