import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, readFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished, test } from 'vitest';
import { Metrics } from '../../dist/collector/telemetry/metrics.js';
import { PrometheusEndpoint } from '../../dist/collector/telemetry/prometheus.js';
import { watch } from '../../dist/index.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';
import { usePostgres, watch as withMonitorOn } from '../support/servers.js';
import { rulesFile, scrape, stageOutage, startWatch, startWebhook, valueOf } from '../support/watching.js';

const world = usePostgres();
const QUICK = ['--interval=500ms', '--stuck-after=0s'];

test('the output, the webhook, the library, the metrics and the recording tell one story, with no secret in it', async () => {
  const { stage, server } = world;
  const [{ posts, url }, port, path] = [
    await startWebhook(),
    await freePort(),
    join(temporaryDirectory(), 'night.wgr'),
  ];
  await stage.admin.query('create table "<!channel> @here" (a text)');
  const holder = await stage.session(
    '[x](http://y) pwd=hunter2',
    'begin',
    'lock "<!channel> @here"',
    "select 'hunter2' /* hunter2 */",
  );
  await (await stage.actor('web')).block(`select from "<!channel> @here" where a = 'hunter2' or 8675309 < 0`);
  const { events, story, stop } = await startWatch([stage.uri, ...QUICK, `--metrics=${port}`, '-o', path], {
    WAITGRAPH_WEBHOOK: url,
  });
  const library = watch(stage.uri, { intervalMillis: 500, stuckAfterMillis: 0 });
  onTestFinished(() => library.return());
  const { value: fromLibrary } = await library.next();
  await expect.poll(story).toEqual(['opened stuck']);
  const page = await scrape(port);
  expect(['up', 'blocked_sessions', 'incidents'].map((name) => valueOf(page, `waitgraph_${name}`))).toEqual([
    1, 1, 1,
  ]);
  await holder.run('commit');
  await expect.poll(story).toEqual(['opened stuck', 'resolved stuck']);
  expect(valueOf(await scrape(port), 'waitgraph_incidents')).toBe(0);
  const { status, stdout, stderr } = await stop();

  expect(status).toBe(0);
  expect(posts.map(({ body }) => body)).toEqual(events());
  const timeless = (event) =>
    JSON.stringify({ ...event, id: '' }).replace(/\d{4}-\d\d-\d\dT[\d:.]+Z|\b[\d.]+ ?m?s\b/g, '');
  expect(timeless(fromLibrary)).toBe(timeless(events()[0]));
  expect(events()[0].text).toContain('＜!channel＞ ＠here');
  expect(events()[0].text).not.toMatch(/[<>@]|\]\(|:\/\//);
  expect(events()[0].finding.summary).toContain('<!channel> @here');
  const replayed = await waitgraph(['export', path, '--format=otlp-json']);
  expect(replayed.stdout).toContain(`pid ${holder.pid}`);
  for (const secret of ['hunter2', '8675309', 's3cr3t', server.password])
    expect([stdout, stderr, page, replayed.stdout, readFileSync(path, 'latin1')].join()).not.toContain(
      secret,
    );
});

test('a wait that is not stuck yet, and a notice, are no events', async () => {
  const { stage } = world;
  const port = await freePort();
  const { story } = await startWatch([
    stage.uri,
    '--interval=500ms',
    '--stuck-after=1h',
    `--metrics=${port}`,
  ]);
  const { holder, begin } = await stageOutage(stage);
  await begin();
  const blocked = async () => valueOf(await scrape(port), 'waitgraph_blocked_sessions');
  await expect.poll(blocked).toBe(4);
  await holder.run('commit');
  await expect.poll(blocked).toBe(0);
  const other = await startWatch([stage.uri, ...QUICK]);
  await stage.session('idler', 'begin', 'lock t');
  await sleep(2000);
  expect([story(), other.story()]).toEqual([[], []]);
});

test('a server that goes down is an incident, its figures are withdrawn, and a failover closes what was open on it', async () => {
  const [old, next] = [await world.stage.otherServer('primary'), world.stage];
  await old.admin.query(`alter role postgres password '${next.server.password}'`);
  old.server.password = next.server.password;
  // The second address leads to the new primary only once the test lets it.
  const [port, laterPort] = [await freePort(), await freePort()];
  const uri = `host=127.0.0.1,127.0.0.1 port=${old.server.port},${laterPort} user=postgres dbname=${old.database}`;
  const { story, events } = await startWatch([uri, ...QUICK, `--metrics=${port}`], {
    PGPASSWORD: next.server.password,
  });
  await (await stageOutage(old)).begin();
  await expect.poll(story).toEqual(['opened stuck']);
  await expect.poll(async () => valueOf(await scrape(port), 'waitgraph_blocked_sessions')).toBe(4);
  await old.server.shutDown();
  await expect.poll(story).toEqual(['opened stuck', 'opened no-connection']);
  expect(events()[1].text).toMatch(`NO CONNECTION to 127.0.0.1:${old.server.port}: cannot be read`);
  const names = ['up', 'incidents', 'blocked_sessions', 'waiters', 'wait_longest'];
  const page = await scrape(port);
  expect(names.map((name) => valueOf(page, `waitgraph_${name}`))).toEqual([
    0,
    undefined,
    undefined,
    undefined,
    undefined,
  ]);

  const relay = createServer((near) => {
    const far = connect(next.server.port, '127.0.0.1');
    near
      .on('error', () => far.destroy())
      .pipe(far.on('error', () => near.destroy()))
      .pipe(near);
  }).listen(laterPort, '127.0.0.1');
  onTestFinished(() => void relay.close());
  await expect
    .poll(() => story().slice(2))
    .toEqual(['server-changed replaced', 'resolved stuck', 'resolved no-connection']);
  expect(events()[2].text).toMatch(`at 127.0.0.1:${laterPort} in place of 127.0.0.1:${old.server.port}`);
  for (const { text } of events().slice(3)) expect(text).toMatch(/^FATE UNKNOWN/);
  expect((await scrape(port)).match(/^waitgraph_up.*/gm)).toEqual([
    expect.stringMatching(`"${laterPort}"} 1$`),
  ]);
});

test('a recording that can no longer be written does not end the watch', async () => {
  const { output, story, child } = await startWatch([
    world.stage.uri,
    ...QUICK,
    '-o',
    join(temporaryDirectory(), 'night.wgr'),
  ]);
  execFileSync('prlimit', [`--pid=${child.pid}`, '--fsize=1']);
  await expect.poll(() => output.stderr).toContain('the recording has stopped');
  await (await stageOutage(world.stage)).begin();
  await expect.poll(story).toEqual(['opened stuck']);
});

test('figures are not served once looks have stopped coming', async () => {
  const [endpoint, port] = [new PrometheusEndpoint(), await freePort()];
  onTestFinished(() => endpoint.close());
  await endpoint.listen({ host: '127.0.0.1', port });
  const metrics = new Metrics(endpoint.meter, 1000);
  const update = await withMonitorOn(world.stage.uri, (monitor) => monitor.take());
  const figures = async () => {
    const page = await scrape(port);
    return ['up', 'waiters', 'blind_spots'].map((name) => valueOf(page, `waitgraph_${name}`));
  };
  await expect.poll(() => (metrics.add(update), figures())).toEqual([1, 0, 0]);
  await expect.poll(figures).toEqual([0, undefined, undefined]);
});

test('what is wrong with the options is refused before anything starts', async () => {
  const taken = createServer().listen(0, '127.0.0.1');
  onTestFinished(() => void taken.close());
  await once(taken, 'listening');
  const path = join(temporaryDirectory(), 'night.wgr');
  for (const [args, status, message] of [
    [
      ['--guard', rulesFile([{ action: 'cancel', aplication: 'x' }])],
      2,
      'guard.json: rule 1: unknown key "aplication"',
    ],
    [['--guard', ''], 2, 'cannot read'],
    [['--dry-run'], 2, 'needs --guard'],
    [['--webhook', 'hooks.example/s3cr3t'], 2, 'must be a URL'],
    [['--metrics', '99999'], 2, 'Write it like'],
    [['--metrics', String(taken.address().port)], 1, 'cannot serve metrics'],
  ]) {
    const result = await waitgraph(['watch', world.stage.uri, '-o', path, ...args]);
    expect(result).toMatchObject({ status, stdout: '', stderr: expect.stringContaining(message) });
    expect(result.stderr).not.toContain('s3cr3t');
  }
  expect((await waitgraph(['watch', world.stage.uri.replace('/test', '/absent'), '-o', path])).status).toBe(
    1,
  );
  expect(existsSync(path)).toBe(false);
});
