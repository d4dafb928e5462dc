import { execFileSync, spawn } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { activeSessions } from '../../../dist/collector/activity/sessions.js';
import { explainPid } from '../../../dist/collector/verdict/why.js';
import { judgeLooks } from '../../../dist/samples/capture.js';
import { waitgraph } from '../../support/cli.js';
import { loadInternals } from '../../support/internals.js';
import { needsPrograms, usePostgres, watch, withoutHost } from '../../support/servers.js';

needsPrograms('gcc', 'taskset', 'chrt');
const world = usePostgres();
const SPIN = 'do $$ begin loop end loop; end $$';

/** One snapshot, judged with the host's facts and without them. Every statement counts as long. */
const bothWays = () =>
  watch(world.stage.uri, async (monitor) => {
    await monitor.snapshot();
    return [monitor.looks, monitor.looks.map(withoutHost)].map((looks) => judgeLooks(looks, 0));
  });
const why = (verdict, { pid }) => explainPid(verdict, pid)[0].summary;
const timeOf = (verdict, { pid }) =>
  activeSessions(verdict).find(({ head }) => head.backend.pid === pid).parts[0].wait;
const running = (actor) =>
  world.stage.until(`select from pg_stat_activity where pid = ${actor.pid} and state = 'active'`);

test('a statement is on the processor only where its time is seen to rise', async () => {
  const a = (await world.stage.actor('a')).start(SPIN);
  await running(a);
  const [host, sql] = await bothWays();
  expect([why(host, a), timeOf(host, a)]).toEqual([expect.stringContaining('is on the processor'), 'CPU']);
  expect([why(sql, a), timeOf(sql, a)]).toEqual([
    expect.stringContaining('has no wait event'),
    'no wait event',
  ]);
});

test('a backend that is starved of a core is neither on the processor nor asleep', async () => {
  const [, core] = /^Cpus_allowed_list:\s*(\d+)/m.exec(readFileSync('/proc/self/status', 'utf8'));
  const a = (await world.stage.actor('a')).start(SPIN);
  await running(a);
  const rival = spawn('taskset', ['-c', core, 'sh', '-c', 'while :; do :; done']);
  onTestFinished(() => void rival.kill());
  execFileSync('taskset', ['-cp', core, String(a.pid)]);
  execFileSync('chrt', ['--idle', '-p', '0', String(a.pid)]);
  // Where the kernel shares cores out by session first, each backend has its own.
  if (existsSync(`/proc/${a.pid}/autogroup`)) writeFileSync(`/proc/${a.pid}/autogroup`, '19');
  const [host] = await bothWays();
  rival.kill();
  expect(why(host, a)).toContain('is ready to run, but gets next to no processor time');
  expect(timeOf(host, a)).toBe('Other/starved of a processor');
});

// No signal ends this backend, so it comes last, and goes with the server.
test('a function that locks a mutex twice is asleep in the kernel', async () => {
  await loadInternals(world.stage);
  await world.stage.admin.query('create table t ()');
  const client = await world.server.connect({ database: world.stage.database, application_name: 'a' });
  const a = { pid: client.processID };
  client.query('begin; lock t; select lock_mutex_twice()').catch(() => undefined);
  await expect.poll(() => readFileSync(`/proc/${a.pid}/wchan`, 'utf8')).toContain('futex');
  const asleep = /asleep in the kernel \(\w*futex\w*\)/;
  const [host, sql] = await bothWays();
  for (const words of [host.headline, why(host, a)]) expect(words).toMatch(asleep);
  for (const words of [sql.headline, why(sql, a)]) expect(words).toMatch(/has no wait event\.$/);
  expect([timeOf(host, a), timeOf(sql, a)]).toEqual(['Other/asleep in the kernel', 'no wait event']);

  await (await world.stage.actor('b')).block('vacuum t');
  const { nodes, findings } = JSON.parse(
    (await waitgraph(['snapshot', world.stage.uri, '--format=json'])).stdout,
  );
  expect(nodes.find(({ pid }) => pid === a.pid)).toMatchObject({
    activity: 'asleep',
    kernelFunction: expect.stringContaining('futex'),
  });
  expect(findings[0].summary).toMatch(asleep);
  expect(findings[0].remedies[0]).toMatchObject({
    title: expect.stringContaining('may act on no signal'),
    frees: 0,
  });
  expect(findings[0].remedy).not.toContain('Wait for');
});
