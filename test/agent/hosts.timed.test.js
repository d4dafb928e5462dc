import { statSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { probeObstacle } from '../../dist/agent/probes/obstacles.js';
import { withMonitor } from '../../dist/collector/watch/with-monitor.js';
import { GREENPLUM_SAMPLES } from '../../dist/samples/greenplum-hangs.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { linkTo } from '../../dist/samples/postgres-unseen.js';
import { findGreenplum } from '../../dist/samples/scratch-greenplum.js';
import { findPostgres } from '../../dist/samples/scratch-postgres.js';
import { settledVerdict, Stage } from '../../dist/samples/stage.js';
import { GREENPLUM_ANSWERS } from '../support/answers.js';
import { startWaitgraph, waitgraph } from '../support/cli.js';
import { canMakeHosts, greenplumOn, postgresOn, removeNode, useHosts } from '../support/hosts.js';
import { shapes, skipUnless } from '../support/servers.js';

const network = useHosts();
const UPDATE = 'update t set v = 1 where id = 1';
const kinds = ({ findings }) => findings.map(({ kind }) => kind);
const spots = ({ blindSpots }) => blindSpots.map(({ what }) => what).join('\n');
const agentsOn = (host) => host.processes().filter(({ title }) => title.startsWith('waitgraph agent'));
const json = async (...args) =>
  JSON.parse((await waitgraph(['snapshot', '--format', 'json', ...args])).stdout);

describe('two PostgreSQL hosts', () => {
  skipUnless(findPostgres(), 'no PostgreSQL server is installed');
  let east, west, uris, a, b;

  beforeAll(async () => {
    if (!canMakeHosts || !findPostgres()) return;
    const { alpha, beta } = network;
    const servers = [alpha, beta].map((host) => postgresOn(host, findPostgres()));
    await Promise.all(servers.map((server) => server.start()));
    [east, west] = await Promise.all(servers.map((server) => Stage.open(server, 'shop')));
    uris = [east.uri, west.uri];
    await Promise.all([east, west].map(createTable));
    await Promise.all([linkTo(east, west, 'far', beta.address), linkTo(west, east, 'far', alpha.address)]);
    // From here on the two hosts hand out the same pids.
    for (const host of [alpha, beta]) host.run('echo 5000 > /proc/sys/kernel/ns_last_pid');
    [a, b] = await Promise.all([east, west].map((stage) => stage.session('app', 'begin', UPDATE)));
    for (const actor of [a, b]) actor.start('update far set v = 2 where id = 1');
    await Promise.all([east, west].map((stage) => stage.untilWaiting('Lock')));
    return () => Promise.all(servers.map((server) => server.remove()));
  });
  afterEach(() => network.beta?.setLink('up'));

  test('a postgres_fdw deadlock across them is observed, despite equal pids and a clock an hour ahead', async () => {
    const clockOf = async ({ admin }) => (await admin.query('select now()')).rows[0].now;
    expect((await clockOf(west)) - (await clockOf(east))).toBeGreaterThan(3_000_000);
    expect(a.pid).toBe(b.pid);
    const { findings, nodes, blindSpots, takenAt } = await json('--ssh', ...uris);
    expect(blindSpots).toEqual([]);
    expect(findings).toMatchObject([{ kind: 'deadlock', blocked: [] }]);
    const members = nodes.filter(({ id }) => findings[0].roots.includes(id));
    expect(members.map(({ wait }) => `${wait.kind} ${wait.evidence}`).sort()).toEqual([
      'connection observed',
      'connection observed',
      'lock observed',
      'lock observed',
    ]);
    const ages = members.map(({ wait }) => new Date(takenAt) - new Date(wait.since));
    expect(Math.max(...ages) - Math.min(...ages)).toBeLessThan(30_000);
    await expect.poll(() => [network.alpha, network.beta].flatMap(agentsOn)).toEqual([]);
  });

  test('cutting one link gives a blind spot and no deadlock, and it heals by itself', async () => {
    await withMonitor(uris, { host: ['alpha', 'beta'] }, async (monitor) => {
      expect(kinds(await monitor.snapshot())).toEqual(['deadlock']);
      network.beta.setLink('down');
      for (let look = 0; look < 3; look++) {
        // A reload wakes the backend that waits for the lost host, as its own timers do now and then.
        if (look === 1) await east.admin.query('select pg_reload_conf()');
        const verdict = await monitor.next();
        expect(spots(verdict)).toMatch(
          /cannot be read[^]*the agent on beta cannot be used|the agent on beta cannot be used[^]*cannot be read/,
        );
        expect(verdict.findings.map(({ kind, roots }) => [kind, roots[0].kind])).not.toContainEqual([
          'deadlock',
          'backend',
        ]);
        expect(
          verdict.findings.flatMap(({ remedies }) => remedies.flatMap(({ commands }) => commands)),
        ).toEqual([]);
      }
      network.beta.setLink('up');
      const state = async () => ((verdict) => [kinds(verdict), spots(verdict)])(await monitor.snapshot());
      await expect.poll(state, { timeout: 60_000 }).toEqual([['deadlock'], '']);
    });
  });

  test('a host without Node says so, and --send-runtime sends ours once, or again if it is damaged', async () => {
    const { beta } = network;
    removeNode(beta);
    const { blindSpots } = await json('--ssh', ...uris);
    expect(blindSpots).toContainEqual({
      what: expect.stringMatching(/the host has no usable Node/),
      fix: expect.stringContaining('--send-runtime'),
    });
    const cached = (host) => host.run('stat -c "%a %i %s" /run/waitgraph/node-* 2>/dev/null || true');
    const expectDeadlock = () =>
      expect
        .poll(() => json('--send-runtime', '--ssh', ...uris), { timeout: 60_000 })
        .toMatchObject({ blindSpots: [], findings: [{ kind: 'deadlock' }] });
    await expectDeadlock();
    const first = cached(beta);
    expect(first).toMatch(new RegExp(`^700 \\d+ ${statSync(process.execPath).size}\\n$`));
    expect(cached(network.alpha)).toBe('');
    await expectDeadlock();
    expect(cached(beta)).toBe(first);
    await expect.poll(() => agentsOn(beta)).toEqual([]);
    beta.run('echo damage >> "$(ls /run/waitgraph/node-*)"');
    await expectDeadlock();
    expect(cached(beta).split(' ')[2]).toBe(first.split(' ')[2]);
  }, 240_000);

  test('a host whose key ssh does not know is refused', async () => {
    const { blindSpots } = await json('--host', 'stranger', east.uri);
    expect(blindSpots.map(({ what }) => what).join()).toMatch(
      /the agent on stranger cannot be used: .*Host key verification failed/,
    );
  });
});

describe('Greenplum over two hosts', () => {
  skipUnless(findGreenplum(), 'GPHOME is not set');
  let server;
  const staged = async (name, database) => {
    const stage = await Stage.open(server, database);
    return { stage, actors: await GREENPLUM_SAMPLES.find((sample) => sample.name === name).stage(stage) };
  };

  beforeAll(async () => {
    if (canMakeHosts && findGreenplum()) await (server = greenplumOn(network, findGreenplum())).start();
  });
  afterAll(() => server?.remove());

  test('the motion deadlock is found, with the hosts taken from the catalog', async () => {
    const { stage, actors } = await staged('motion-deadlock', 'motion');
    const verdict = await withMonitor([stage.uri], { ssh: true }, (monitor) =>
      settledVerdict(monitor, { finding: 'deadlock' }),
    );
    await stage.close();
    const [{ kind, roots, blocked }] = verdict.findings;
    expect([
      {
        kind,
        roots: roots.map(({ label }) => label).sort(),
        blocked: blocked.map(({ backend }) => backend.pid),
      },
    ]).toEqual([{ ...GREENPLUM_ANSWERS['motion-deadlock'][0], blocked: [actors.a.pid] }]);
    expect(verdict.blindSpots).toEqual([]);
    expect(verdict.findings[0].lastedMillis).toBeLessThan(120_000);
    expect(new Set(verdict.instances.map(({ postmaster }) => postmaster.machine)).size).toBe(2);
  });

  test('the motion deadlock is found, with its stacks, when neither host has Node', async () => {
    for (const host of [network.alpha, network.beta]) removeNode(host);
    const { stage, actors } = await staged('motion-deadlock', 'bare');
    const why = async () =>
      (await waitgraph(['why', String(actors.a.pid), stage.uri, '--ssh', '--send-runtime', '--stacks']))
        .stdout;
    // Two of the senders are on alpha, and four on beta.
    await expect
      .poll(why, { timeout: 80_000 })
      .toMatch(/^DEADLOCK.*Motion deadlock[^]*^6 executors in SendTuple/m);
    for (const host of [network.alpha, network.beta])
      expect(host.run('ls /run/waitgraph')).toMatch(/^node-/m);
    await stage.close();
  }, 180_000);

  test('a trace spans both hosts, and a hold is refused until it is narrowed to one', async (context) => {
    context.skip(Boolean(probeObstacle()), probeObstacle());
    const stage = await Stage.open(server, 'probed');
    await stage.admin.query(
      'create table f(id int) distributed by (id); insert into f select generate_series(1, 1000)',
    );
    const a = await stage.session('a', 'set optimizer = off');
    const start = async (...args) => {
      const run = startWaitgraph([...args, '--ssh', stage.uri, '--pid', String(a.pid)]);
      onTestFinished(() => run.child.kill('SIGKILL'));
      await expect
        .poll(() => run.output.stdout + run.output.stderr, { timeout: 60_000 })
        .toMatch(/^(armed|waitgraph:)/m);
      return run;
    };
    const trace = await start('trace', '--format', 'json');
    await a.run('table f');
    const ends = () =>
      trace.output.stdout
        .split('\n')
        .filter((line) => line.includes('"eos"'))
        .map((line) => JSON.parse(line).segment)
        .sort();
    await expect.poll(ends).toEqual([0, 1, 2]);
    trace.child.kill('SIGINT');
    await trace.ended;

    expect(await (await start('hold', '--on-motion', 'send')).ended).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('--segment'),
    });
    const hold = await start('hold', '--on-motion', 'send', '--segment', '2');
    a.start('table f');
    await expect.poll(() => hold.output.stdout).toMatch(/^holding/m);
    const verdict = await withMonitor([stage.uri], { ssh: true }, (monitor) =>
      settledVerdict(monitor, { finding: 'blocked' }),
    );
    expect(verdict.findings[0].summary).toMatch(/^Slice 1 on seg2 .* is stopped as it is about to send/);
    expect((await waitgraph(['release', '--ssh', stage.uri])).stdout).toMatch(/^released/);
    expect(await a.outcome).toBeNull();
    await stage.close();
  });

  test("dropping the interconnect's packets is reported as the network, not as a deadlock", async () => {
    const stage = await Stage.open(server, 'network');
    await stage.admin.query(
      'create table f(id int, k int) distributed by (id); insert into f select g, g * 7 from generate_series(1, 300000) g',
    );
    const a = await stage.session('a', 'set optimizer = off');
    network.beta.run(
      "nft add table inet cut; nft add chain inet cut input '{ type filter hook input priority 0; }'; nft add rule inet cut input iif eth0 meta l4proto udp drop",
    );
    a.start('select count(*) from f x join f y on x.id = y.k');
    const verdict = await withMonitor([stage.uri], { ssh: true }, (monitor) =>
      settledVerdict(monitor, { finding: 'blocked' }),
    ).finally(() => network.beta.run('nft delete table inet cut'));
    expect(kinds(verdict)).toEqual(['blocked']);
    expect(verdict.findings[0].summary).toMatch(
      /^The network leaves UDP packets from [\d.:]+ \(\w+\) to [\d.:]+ \(seg\d\) unacknowledged/,
    );
    expect(new Set(shapes(verdict)[0].roots)).toEqual(new Set(['unknown']));
    expect(await a.outcome).toBeNull();
    await stage.close();
  });
});

describe('probes through an agent', () => {
  skipUnless(findPostgres(), 'no PostgreSQL server is installed');
  skipUnless(!probeObstacle(), probeObstacle());
  let stage;
  const stopped = () => network.beta.processes().filter(({ state }) => state.startsWith('T'));
  const leftOver = () =>
    network.beta.processes().filter(({ title }) => /bpftrace|waitgraph agent|supervisor/.test(title));

  beforeAll(async () => {
    if (!canMakeHosts || !findPostgres()) return;
    const server = postgresOn(network.beta, findPostgres());
    await server.start();
    await createTable((stage = await Stage.open(server, 'probed')));
    return () => server.remove();
  });
  afterEach(() => network.beta?.setLink('up'));

  async function armed(...args) {
    const run = startWaitgraph([...args, '--ssh', stage.uri, '--relation', 't']);
    onTestFinished(() => run.child.kill('SIGKILL'));
    await expect.poll(() => run.output.stdout + run.output.stderr, { timeout: 60_000 }).toMatch(/^armed/m);
    return run;
  }

  test('trace gives its events, at times on our clock', async () => {
    const { child, output, ended } = await armed('trace', '--format', 'json');
    const a = await stage.session('a', 'table t');
    await expect.poll(() => output.stdout).toContain('"release"');
    child.kill('SIGINT');
    await ended;
    const release = output.stdout
      .split('\n')
      .filter((line) => line.includes('"release"'))
      .map((line) => JSON.parse(line))[0];
    expect(release).toMatchObject({ pid: a.pid, object: 'table public.t' });
    expect(Math.abs(new Date(release.time) - Date.now())).toBeLessThan(60_000);
    await expect.poll(leftOver).toEqual([]);
  });

  test.for([
    ['its link is cut', () => network.beta.setLink('down')],
    ['waitgraph is killed', ({ child }) => child.kill('SIGKILL')],
    ['the agent is killed', (_, agent) => process.kill(agent.pid, 'SIGKILL')],
    ['release is run from here', () => waitgraph(['release', '--host', 'beta'])],
  ])('a hold shows in a snapshot, and ends when %s', async ([, end]) => {
    const run = await armed('hold', '--on-release', '--for', '10m');
    const a = (await stage.actor('a')).start('table t');
    await expect.poll(() => run.output.stdout).toMatch(/^holding/m);
    expect(stopped()).toHaveLength(1);
    // The snapshot starts a second agent, which can have the lower pid.
    const [agent] = agentsOn(network.beta);
    const { nodes } = await json('--ssh', stage.uri);
    expect(nodes.find(({ pid }) => pid === a.pid).hold.leftMillis).toBeGreaterThan(500_000);
    await end(run, agent);
    await expect.poll(stopped).toEqual([]);
    await run.ended;
    network.beta.setLink('up');
    expect(await a.outcome).toBeNull();
    await expect.poll(leftOver, { timeout: 30_000 }).toEqual([]);
  });
});
