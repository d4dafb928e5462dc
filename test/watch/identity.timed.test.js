import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';
import { childrenOf, needsPrograms, useFreezer, usePostgres, watch } from '../support/servers.js';
import { openTerminal } from '../support/terminal.js';
import { scrape, stageOutage, startWatch, valueOf } from '../support/watching.js';

const world = usePostgres();
const freeze = useFreezer();
/** The report needs it too: with the default, a wait that only one look saw is no incident. */
const STUCK_AT_ONCE = '--stuck-after=0s';
const QUICK = ['--interval=500ms', STUCK_AT_ONCE];

/** One address that leads to a server, until it is switched to another. */
async function startProxy(stage) {
  const sockets = new Set();
  let { port } = stage.server;
  const proxy = createServer((near) => {
    const far = connect(port, '127.0.0.1');
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      sockets.add(from.on('error', () => to.destroy()).pipe(to));
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  return {
    uri: stage.uri.replace(`:${port}`, `:${proxy.address().port}`),
    switchTo(other) {
      port = other.server.port;
      for (const socket of sockets) socket.destroy();
    },
  };
}

async function twin() {
  const other = await world.stage.otherServer('primary');
  await other.admin.query(`alter role postgres password '${world.server.password}'`);
  other.server.password = world.server.password;
  return other;
}

async function watchOutage(stage, uri = stage.uri, ...options) {
  const path = join(temporaryDirectory(), 'night.wgr');
  const watching = await startWatch([uri, ...QUICK, '-o', path, ...options]);
  const outage = await stageOutage(stage);
  await outage.begin();
  await expect.poll(watching.story).toEqual(['opened stuck']);
  const told = () => watching.events().filter(({ status }) => status !== 'no-connection');
  const report = async () =>
    (await watching.stop()) && (await waitgraph(['report', path, STUCK_AT_ONCE])).stdout.replace(/\s+/g, ' ');
  return { ...watching, ...outage, told, report };
}

test.each([
  ['an unrelated server', twin],
  ['its standby', () => world.stage.otherServer('standby')],
])('a proxy that switches to %s during a hang leaves its fate unknown', async (_, start) => {
  const [other, proxy] = [await start(), await startProxy(world.stage)];
  const { told, report } = await watchOutage(world.stage, proxy.uri);
  proxy.switchTo(other);
  await expect.poll(() => told().length).toBe(3);
  expect(told().slice(1)).toMatchObject([
    {
      event: 'server-changed',
      status: 'replaced',
      text: expect.stringMatching(/Another server now answers .* What became of the one before is not known/),
    },
    {
      event: 'resolved',
      id: told()[0].id,
      serverChange: 'replaced',
      text: expect.stringMatching(/^FATE UNKNOWN/),
    },
  ]);
  expect(await report()).toMatch(/Ending Another server answered .* UTC: Another server now answers/);
});

test('a finding whose waiters come and go is not carried over to another server', async () => {
  const { stage } = world;
  const [other, proxy] = [await twin(), await startProxy(stage)];
  await stage.session('holder', 'create table t ()', 'begin', 'lock t');
  const waiter = await stage.actor('web');
  await watch(proxy.uri, async (monitor) => {
    for (let tries = 0; tries < 3; tries++) {
      await waiter.block('select from t');
      await monitor.snapshot();
      await stage.admin.query(`select pg_cancel_backend(${waiter.pid})`);
      await waiter.outcome;
    }
    expect((await monitor.next()).findings).toMatchObject([{ paused: true }]);
    proxy.switchTo(other);
    let verdict;
    await expect.poll(async () => (verdict = await monitor.next()).serverChanges).toHaveLength(1);
    expect(verdict).toMatchObject({ status: 'notice', findings: [] });
  });
});

test('a balancer that alternates between two servers is told of once for each', async () => {
  const [other, proxy] = [await twin(), await startProxy(world.stage)];
  const told = [];
  await watch(proxy.uri, async (monitor) => {
    await monitor.next();
    for (const stage of [other, world.stage, other, world.stage]) {
      proxy.switchTo(stage);
      await expect.poll(async () => (await monitor.next()).serverChanges).toHaveLength(1);
      told.push(monitor.update.alerts.length);
    }
  });
  expect(told).toEqual([1, 1, 0, 0]);
});

test.each([
  ['was restarted', async ({ server }) => (await server.shutDown(), server.resume())],
  ['restarted after a crash', (_, { holder }) => process.kill(holder.pid, 'SIGKILL')],
])('a server that %s says so, and its incident is not called resolved', async (words, restart) => {
  const stage = await world.stage.otherServer('primary');
  const watching = await watchOutage(stage);
  await restart(stage, watching);
  await expect.poll(() => watching.told().at(-1).event).toBe('resolved');
  expect(watching.told().slice(-2)).toMatchObject([
    { event: 'server-changed', status: 'restarted', text: expect.stringContaining(`${words}, which ended`) },
    { serverChange: 'restarted', text: expect.stringMatching(/^ENDED BY A RESTART/) },
  ]);
  expect(await watching.report()).toMatch(new RegExp(`Ending The server was restarted.* UTC: \\S+ ${words}`));
});

test('a new cluster on the same port is another server, and not a restart', async () => {
  const stage = await world.stage.otherServer('primary');
  const { server } = stage;
  await watch(server.uri(), async (monitor) => {
    await monitor.next();
    await server.shutDown();
    rmSync(join(server.directory, 'data'), { recursive: true });
    await server.initialise('data', ['-A', 'trust'], { port: server.port });
    await server.resume();
    await expect.poll(async () => (await monitor.next()).serverChanges).toMatchObject([{ kind: 'replaced' }]);
  });
});

test('a promotion is told, and an incident that outlives it stays the same', async () => {
  const standby = await world.stage.otherServer('standby');
  const holder = await standby.session('holder', 'select pg_advisory_lock(1)');
  await (await standby.actor('web')).block('select pg_advisory_lock(1)');
  const { story, events } = await startWatch([standby.uri, ...QUICK]);
  await expect.poll(story).toEqual(['opened stuck']);
  await standby.admin.query('select pg_promote()');
  await expect.poll(story).toEqual(['opened stuck', 'server-changed promoted']);
  await holder.client.end();
  await expect
    .poll(() => events()[2])
    .toMatchObject({ id: events()[0].id, text: expect.stringMatching(/^RESOLVED/) });
});

test('a lost connection to the same server is no change', async () => {
  const proxy = await startProxy(world.stage);
  const { told, holder } = await watchOutage(world.stage, proxy.uri);
  proxy.switchTo(world.stage);
  await holder.run('commit');
  await expect.poll(() => told().at(-1).text).toMatch(/^RESOLVED/);
  expect(told().map(({ event }) => event)).not.toContain('server-changed');
});

describe('a server that freezes', () => {
  const freezeAll = ({ server: { postmaster } }) =>
    freeze(postmaster.pid, ...childrenOf(postmaster.pid).map(({ pid }) => pid));
  async function freezeWatcher({ admin, server }) {
    const { rows } = await admin.query(
      "select pid from pg_stat_activity where application_name = 'waitgraph'",
    );
    return freeze(server.postmaster.pid, rows[0].pid);
  }

  test.each([
    ['altogether', freezeAll],
    ['for new statements', freezeWatcher],
  ])('%s during an incident has that one incident, and is down and not stuck meanwhile', async (_, stop) => {
    const [stage, port] = [await world.stage.otherServer('primary'), await freePort()];
    const { story, told, holder } = await watchOutage(stage, stage.uri, `--metrics=${port}`);
    const incidents = async () => valueOf(await scrape(port), 'waitgraph_incidents');
    const thaw = await stop(stage);
    await expect.poll(story).toContain('opened no-connection');
    // Titles make a finding within two looks.
    await sleep(2000);
    expect(await incidents()).toBeUndefined();
    thaw();
    await expect.poll(incidents).toBe(1);
    await holder.run('commit');
    await expect.poll(() => told().at(-1).event).toBe('resolved');
    expect(new Set(told().map(({ id }) => id)).size).toBe(1);
  });

  test('before an incident has the same one once it answers', async () => {
    const stage = await world.stage.otherServer('primary');
    const { events, story } = await startWatch([stage.uri, ...QUICK]);
    const { begin, holder } = await stageOutage(stage);
    const thaw = await freezeWatcher(stage);
    await begin();
    await expect.poll(story).toEqual(['opened no-connection', 'opened stuck']);
    thaw();
    await expect.poll(() => story().slice(2).sort()).toEqual(['changed stuck', 'resolved no-connection']);
    const changed = events().find(({ event }) => event === 'changed');
    expect(changed).toMatchObject({ id: events()[1].id, text: expect.stringContaining(`pid ${holder.pid}`) });
  });
});

describe('the dashboard', () => {
  needsPrograms('tmux');
  test('says that another server answers, and keeps that in its history', async () => {
    const [other, proxy] = [await twin(), await startProxy(world.stage)];
    await (await stageOutage(world.stage)).begin();
    const terminal = openTerminal([proxy.uri, ...QUICK]);
    await terminal.shows('STUCK');
    proxy.switchTo(other);
    await terminal.shows(/NOTICE Another server now answers .* What became of the one before is not known/);
    terminal.press('3');
    await terminal.shows(/server replaced: Another server .* blocked for \S+, fate unknown: pid/);
  });
});
