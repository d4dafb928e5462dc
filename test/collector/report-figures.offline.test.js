import { expect, test } from 'vitest';
import { captureFile, readCapture } from '../../dist/samples/capture.js';
import { SAMPLES } from '../../dist/samples/index.js';
import { looksOf, recordLooks } from '../support/recordings.js';
import { reportOn } from '../support/reports.js';

const sum = (costs) => costs.reduce((total, { sessionSeconds }) => total + sessionSeconds, 0);

test.for(SAMPLES)('the figures of $name agree with each other', async ({ name }) => {
  const { totals, incidents, time } = await reportOn(captureFile(name));
  expect(sum(incidents)).toBeCloseTo(sum(totals));
  // In these captures, all the waiting behind a root is in an incident.
  expect(sum(time.roots)).toBeCloseTo(sum(totals));
  expect(time.sessionSeconds).toBeGreaterThanOrEqual(sum(totals));
  for (const costs of [time.kinds, time.waits, time.statements, time.applications])
    expect(sum(costs)).toBeCloseTo(time.sessionSeconds);
  for (const { blocked, sessionSeconds, sessions, seconds } of incidents) {
    expect(sum(blocked)).toBeCloseTo(sessionSeconds);
    expect(blocked.reduce((total, group) => total + group.sessions, 0)).toBe(sessions);
    expect(sessionSeconds).toBeLessThanOrEqual(sessions * seconds + 0.01);
    expect(seconds).toBeLessThanOrEqual(time.watchedSeconds);
  }
});

test('the figures agree where looks are far apart', async () => {
  const looks = [...looksOf(['lock-queue', 61])].filter((_, second) => second % 30 === 0);
  const { totals, time } = await reportOn(recordLooks(looks));
  expect([sum(totals), time.sessionSeconds]).toEqual([120, 120]);
});

test("a wait that began between two looks costs the same in its incident and in its root's row", async () => {
  const looks = [...looksOf(['advisory', 8])].map((look, second) => ({
    ...look,
    instances: look.instances.map((instance) => ({
      ...instance,
      locks: instance.locks.flatMap((lock) =>
        lock.granted
          ? lock
          : second < 3
            ? []
            : { ...lock, waitStartedAt: instance.clock - 1000 * (second - 3) - 200 },
      ),
      backends: instance.backends.map((backend) =>
        second < 3 && backend.waitEvent?.type === 'Lock'
          ? { ...backend, state: 'idle', waitEvent: null }
          : backend,
      ),
    })),
  }));
  const { totals, time } = await reportOn(recordLooks(looks));
  expect([sum(totals), sum(time.roots)]).toEqual([4.2, 4.2]);
});

test('a queue says how many were in it at once, and how many in all', async () => {
  const [{ summary, sessions }] = (await reportOn(captureFile('hot-row'))).incidents;
  expect([summary, sessions]).toEqual([
    expect.stringMatching(/^39 sessions .* 40 sessions waited in all/),
    40,
  ]);
});

test('sessions that take turns are one root, whatever each was running', async () => {
  expect((await reportOn(captureFile('busy-pool'))).time.roots).toMatchObject([
    { name: expect.stringMatching(/^checkout sessions .*most often: begin; update/) },
  ]);
});

test('a root has one row from the first look at its waiters, and through a change of its name', async () => {
  const { pid } = readCapture('lock-queue')[0].instances[0].backends.find(
    ({ application }) => application === 'report',
  );
  const looks = [...looksOf(['lock-queue', 8])].map((look, second) => ({
    ...look,
    instances: look.instances.map((instance) => ({
      ...instance,
      backends: instance.backends
        .filter((backend) => second > 1 || backend.pid === pid)
        .map((backend) =>
          second > 5 && backend.pid === pid ? { ...backend, application: 'renamed' } : backend,
        ),
      locks: instance.locks.filter((lock) => second > 1 || lock.pid === pid),
    })),
  }));
  const { incidents, time } = await reportOn(recordLooks(looks));
  expect(incidents).toMatchObject([{ roots: [{ pid }] }]);
  expect(time.roots).toMatchObject([{ name: expect.stringContaining(`pid ${pid}`) }]);
});
