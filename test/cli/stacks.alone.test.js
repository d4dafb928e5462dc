// These run alone, since another test's return probe on the servers' shared binary would cut their stacks short.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { machineId, readStat } from '../../dist/agent/host/proc/process.js';
import { takeStacks } from '../../dist/agent/host/stacks/take.js';
import { GREENPLUM_SAMPLES } from '../../dist/samples/greenplum-hangs.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { findGreenplum, ScratchGreenplum } from '../../dist/samples/scratch-greenplum.js';
import { Stage } from '../../dist/samples/stage.js';
import { startWaitgraph, temporaryDirectory, waitgraph } from '../support/cli.js';
import { descendants, isStopped, signal } from '../support/probes.js';
import {
  hostPid,
  IS_CONTAINED,
  needsPrograms,
  skipUnless,
  useFreezer,
  usePostgres,
} from '../support/servers.js';
import { expectAllToFinish, needsStacks, queue, why } from '../support/stacks.js';
import { strippedGreenplum } from '../support/stripped.js';
import { openTerminal } from '../support/terminal.js';

needsStacks();

async function stacksOf(pid, uri, flags = [], env = {}) {
  return JSON.parse((await waitgraph(why(pid, uri, '--format', 'json', ...flags), env)).stdout).stacks;
}
const pidsOf = ({ processes }) => processes.map(({ pid }) => pid).sort();

/** A debuginfod server on loopback that has one file, or none. */
async function symbolServer(file) {
  const requests = [];
  const server = createServer((request, response) => {
    requests.push(request.url);
    if (file) response.end(readFileSync(file));
    else response.writeHead(404).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => server.close());
  return { requests, env: { DEBUGINFOD_URLS: `http://127.0.0.1:${server.address().port}` } };
}

/** A PATH on which eu-stack is this script. */
function withEuStack(script) {
  const directory = temporaryDirectory();
  writeFileSync(join(directory, 'eu-stack'), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return { PATH: `${directory}:${process.env.PATH}` };
}

describe('on PostgreSQL', () => {
  // A waiter wakes to look for a deadlock, and by default it does so just when `why` comes to take its stack.
  const world = usePostgres({ deadlock_timeout: '1h' });
  const freeze = useFreezer();

  test.for([
    ['here', []],
    ['through an agent', ['--agent-command', `${process.execPath} {agent}`]],
  ])('equal stacks are grouped %s, and the sessions go on', async ([, flags]) => {
    const staged = await queue(world.stage, 3);
    const { holder, waiters } = staged;
    const { groups, refusals } = await stacksOf(waiters[0].pid, world.stage.uri, flags);
    expect(refusals).toEqual([]);
    expect(groups.map(pidsOf)).toEqual([waiters.map(({ pid }) => pid).sort(), [holder.pid]]);
    expect(groups[0].summary).toBe('3 processes in ProcSleep');
    expect(groups[0].frames.map(({ name }) => name).join(' ')).toMatch(
      /ProcSleep .*LockRelationOid .*PostgresMain/,
    );
    await expectAllToFinish(staged);
  });

  test('nothing is attached to unless stacks are asked for, and eu-stack is given no server to ask', async () => {
    const { holder } = await queue(world.stage, 1);
    const log = join(temporaryDirectory(), 'log');
    writeFileSync(log, '');
    const env = { ...withEuStack(`env >> ${log}`), ...(await symbolServer()).env };
    await waitgraph(['why', String(holder.pid), world.stage.uri], env);
    expect(readFileSync(log, 'utf8')).toBe('');
    await waitgraph(why(holder.pid, world.stage.uri), env);
    expect(readFileSync(log, 'utf8')).toContain('PATH=');
    expect(readFileSync(log, 'utf8')).not.toContain('DEBUGINFOD');
  });

  test('a stopped process is left alone, and stays stopped', async () => {
    const { holder, waiters } = await queue(world.stage, 1);
    freeze(hostPid(holder.pid));
    const { groups, refusals } = await stacksOf(waiters[0].pid, world.stage.uri);
    expect(refusals).toMatchObject([{ reason: 'it is stopped', processes: [{ pid: holder.pid }] }]);
    expect([groups.map(pidsOf), isStopped(hostPid(holder.pid))]).toEqual([[[waiters[0].pid]], true]);
  });

  test('a held process is left alone', async () => {
    await createTable(world.stage);
    const env = { WAITGRAPH_STATE_DIR: temporaryDirectory() };
    const hold = startWaitgraph(
      ['hold', world.stage.uri, '--relation', 't', '--mode', 'access-exclusive', '--for', '2m'],
      env,
    );
    onTestFinished(() => hold.child.kill('SIGINT') && hold.ended);
    await expect.poll(() => hold.output.stdout + hold.output.stderr).toMatch(/^holding/m);
    const reader = await world.stage.actor('reader');
    await reader.block('table t');
    const { refusals } = await stacksOf(reader.pid, world.stage.uri, [], env);
    expect(refusals.map(({ reason }) => reason)).toEqual(['waitgraph hold keeps it']);
  });

  test("a pid that is no longer the server's is left alone", async () => {
    const { pid } = await world.stage.actor('a');
    const request = { machine: machineId(), postmaster: readStat(hostPid(pid)).parent, pid };
    const stacks = await takeStacks([
      { ...request, postmaster: process.pid },
      { ...request, machine: 'another' },
    ]);
    expect(stacks).toEqual([{ refusal: 'it has ended' }, { refusal: 'it has ended' }]);
  });

  test('it names the package of eu-stack, and that of the symbols', async (context) => {
    const { pid } = await world.stage.session('a', 'begin');
    const text = async (env) => (await waitgraph(why(pid, world.stage.uri), env)).stdout;
    expect(await text({ PATH: temporaryDirectory() })).toMatch(
      /No stack of pid \d+.*install the package elfutils/,
    );
    context.skip(Boolean(process.env.WAITGRAPH_PG_BIN), 'the server may not be from a package');
    await expect
      .poll(() => text())
      .toMatch(IS_CONTAINED ? /symbols in its container/ : /install the package postgresql-\d+-dbgsym/);
  });

  // The real eu-stack is between its SIGSTOP and its wait for microseconds. This one stays there.
  test.for([
    ['is killed', ([, , tracer]) => [tracer]],
    ['and waitgraph are killed', ([, , tracer], own) => [own, tracer]],
    ['and its guard are killed', (all) => all],
    ['hangs, and waitgraph is killed', (_, own) => [own]],
  ])('a process resumes when eu-stack stops it and %s', async ([, victims]) => {
    const { pid } = await world.stage.session('a', 'begin');
    const onNode = hostPid(pid);
    onTestFinished(() => signal(onNode, 'SIGCONT'));
    const run = startWaitgraph(why(pid, world.stage.uri), withEuStack(`kill -STOP ${onNode}; exec sleep 60`));
    await expect.poll(() => isStopped(onNode)).toBe(true);
    for (const victim of victims(descendants(run.child.pid), run.child.pid)) signal(victim, 'SIGKILL');
    await run.ended;
    await expect.poll(() => isStopped(onNode)).toBe(false);
  });

  describe('the dashboard', () => {
    needsPrograms('tmux');
    test('shows the stacks of a finding on S', async () => {
      await queue(world.stage, 2);
      const terminal = openTerminal([world.stage.uri]);
      await terminal.shows(/BLOCKED/);
      terminal.press('S');
      await terminal.shows(/2 processes in ProcSleep.* LockRelationOid/);
      terminal.press('Escape');
      await terminal.hides(/ProcSleep/);
    });
  });
});

describe('on a fully stripped Greenplum', () => {
  skipUnless(findGreenplum(), 'GPHOME is not set');
  needsPrograms('debuginfod-find');

  test(
    'senders are told from receivers, the odd segment is named, and the advice on symbols works',
    { timeout: 240_000 },
    async () => {
      const { programs, debugFile } = strippedGreenplum();
      const server = new ScratchGreenplum(programs);
      onTestFinished(() => server.remove());
      await server.start();
      const stage = await Stage.open(server, 'stripped');
      const { a } = await GREENPLUM_SAMPLES.find(({ name }) => name === 'motion-deadlock').stage(stage);
      const text = async (env) => (await waitgraph(why(a.pid, stage.uri), env)).stdout;

      await expect.poll(() => text(), { timeout: 90_000 }).toContain('Likely a motion deadlock (inferred)');
      const inferred = await text();
      expect(inferred).toMatch(/^slice 1( +sending){3}\nslice 2( +sending){3}\nslice 3( +receiving){3}$/m);
      expect(inferred).toMatch(
        /^Slice 3 on seg1 receives under HashJoin > Agg.*\nSlice 3 on seg0 and seg2 receives under HashJoin\.$/m,
      );
      expect(inferred).toMatch(/^6 executors in SendTuple/m);
      expect(inferred).toContain(`${programs}/postgres.debug`);

      const bundle = join(temporaryDirectory(), 'bundle.tar.gz');
      await waitgraph(why(a.pid, stage.uri, '--bundle', bundle));
      const member = (name) => execFileSync('tar', ['-xzOf', bundle, `waitgraph-bundle/${name}`]).toString();
      expect(member('why.txt')).toContain('Likely a motion deadlock');
      expect(JSON.parse(member('server.json')).servers[0].settings).toMatchObject({
        gp_cte_sharing: 'off',
        gp_interconnect_type: 'udpifc',
      });

      // With symbols, memory gives the right answer, which the inference must agree with.
      const { env } = await symbolServer(debugFile);
      const HOME = temporaryDirectory();
      await expect
        .poll(() => text({ ...env, HOME }), { timeout: 60_000 })
        .toMatch(/^DEADLOCK[^]*SendChunkUDPIFC/m);
      const grid = async (env) => (await waitgraph(['snapshot', stage.uri], env)).stdout;
      const odd = (report) => /▼ (seg\d)/.exec(report)[1];
      expect(odd(inferred)).toBe(odd(await grid({ ...env, HOME })));

      const slow = await Stage.open(server, 'slow');
      const { a: napper } = await GREENPLUM_SAMPLES.find(({ name }) => name === 'slow-producer').stage(slow);
      await expect
        .poll(async () => (await stacksOf(napper.pid, slow.uri)).groups.map(({ summary }) => summary), {
          timeout: 60_000,
        })
        .toEqual(expect.arrayContaining([expect.stringMatching(/in pg_sleep$/)]));
      expect((await stacksOf(napper.pid, slow.uri)).inferred).toMatchObject([{ cycle: null }]);
      await slow.close();

      cpSync(debugFile, join(programs, 'postgres.debug'));
      expect(await grid()).toMatch(/^DEADLOCK/);
      await stage.close();
    },
  );
});
