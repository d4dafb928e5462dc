import { copyFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { probeObstacle } from '../../../dist/agent/probes/obstacles.js';
import { startWaitgraph } from '../../support/cli.js';
import { deadlockLoad } from '../../support/deadlocks.js';
import { createTables, LOGGING, logsOf } from '../../support/night.js';
import { temporaryFile } from '../../support/recordings.js';
import { reportOn } from '../../support/reports.js';
import { skipUnless, usePostgres } from '../../support/servers.js';

skipUnless(!probeObstacle(), probeObstacle());
const world = usePostgres({ ...LOGGING, log_destination: 'stderr', deadlock_timeout: '1min' });

test('a report has the waits that only probes saw, and has once those that looks saw too', async () => {
  const { stage, server } = world;
  await createTables(stage);
  const [holder, waiter] = await Promise.all(['batch', 'web'].map((name) => stage.session(name)));
  const path = temporaryFile();
  const args = ['record', stage.uri, '-o', path, '--probe', '--stuck-after', '0s'];
  const { child, output, ended } = startWaitgraph(args);
  onTestFinished(() => child.kill());
  await expect.poll(() => output.stderr, { timeout: 60_000 }).toMatch(/^armed[^]*recording to/);

  /** The wait lasted for at least the first of these, and at most the second. */
  async function wait(table, hold) {
    await holder.run('begin', `lock ${table}`);
    const asked = performance.now();
    await waiter.block(`select from ${table}`);
    const blocked = performance.now();
    await hold();
    const released = performance.now();
    await holder.run('commit');
    await waiter.outcome;
    return [(released - blocked) / 1000, (performance.now() - asked) / 1000];
  }
  const brief = [];
  for (let round = 0; round < 12; round++) brief.push(await wait('orders', () => sleep(60)));
  const errors = await deadlockLoad(stage, { times: 3, timeout: '50ms' });
  await wait('audit', () =>
    expect.poll(() => output.stderr).toMatch(/blocks 1 session on table public.audit/),
  );
  child.kill('SIGINT');
  await ended;

  const report = await reportOn(path);
  const on = (table) => report.incidents.filter(({ summary }) => summary.includes(table));
  const sum = (costs) => costs.reduce((total, { sessionSeconds }) => total + sessionSeconds, 0);
  const [probed, ...others] = on('orders').sort(
    (a, b) => b.summary.startsWith('Probes') - a.summary.startsWith('Probes'),
  );
  // A look may have caught the statement of some.
  for (const { application, pids, statement } of probed.blocked)
    expect([application, pids, statement ?? 'select from orders']).toEqual([
      'web',
      [waiter.pid],
      'select from orders',
    ]);
  const [least, most] = [0, 1].map((side) => brief.reduce((total, bounds) => total + bounds[side], 0));
  // On a loaded machine, a brief wait may last for long enough to be a finding.
  expect(sum([probed, ...others])).toBeGreaterThan(others.length > 0 ? 0 : least - 0.01);
  expect(probed.sessionSeconds).toBeLessThan(most);
  expect(report.time.objects.find(({ name }) => name.includes('orders')).sessionSeconds).toBeCloseTo(
    sum(on('orders')),
    1,
  );
  expect(on('audit')).toMatchObject([{ roots: [{ pid: holder.pid }] }]);
  const deadlocksIn = ({ totals }) => totals.find(({ kind }) => kind === 'deadlock').incidents;
  expect([report, await reportOn(path, ...logsOf(server))].map(deadlocksIn)).toEqual([errors, errors]);

  const copy = temporaryFile();
  copyFileSync(path, copy);
  expect((await reportOn(path, copy)).totals).toEqual(report.totals);
});
