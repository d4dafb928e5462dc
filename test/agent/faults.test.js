import { once } from 'node:events';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { readStat } from '../../dist/agent/host/proc/process.js';
import { Recording } from '../../dist/collector/recording/reader.js';
import { captureFile } from '../../dist/samples/capture.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { findPostgres, ScratchPostgres } from '../../dist/samples/scratch-postgres.js';
import { Stage } from '../../dist/samples/stage.js';
import { startWaitgraph, temporaryDirectory } from '../support/cli.js';
import { needsPrograms, skipUnless, usePostgres } from '../support/servers.js';
import { openTerminal } from '../support/terminal.js';

const STACK_TRACE = /^\s+at .*:\d+|node:internal/m;
const ownConnections = async (client) =>
  (await client.query("select from pg_stat_activity where application_name like 'waitgraph%'")).rowCount;

describe('while it is recorded, a server', () => {
  skipUnless(findPostgres(), 'no PostgreSQL server is installed');

  /** Each fault ends with a server that takes connections, and returns it. */
  test.for([
    [
      'restarts',
      async ({ server }, noticed) => {
        await server.shutDown();
        await noticed();
        await server.resume();
        return server;
      },
    ],
    [
      'crashes',
      async ({ server, admin }, noticed) => {
        const exited = once(server.postmaster, 'exit');
        process.kill((await admin.query('select pg_backend_pid() as pid')).rows[0].pid, 'SIGKILL');
        await exited;
        await noticed();
        await server.resume();
        return server;
      },
    ],
    [
      'fails over',
      async ({ server }, noticed, standby) => {
        server.postmaster.kill('SIGQUIT');
        await noticed();
        await standby.admin.query('select pg_promote()');
        return standby.server;
      },
    ],
  ])('%s: that is a blind spot, and then hangs are found again over one connection', async ([, fault]) => {
    const first = new ScratchPostgres(findPostgres(), { restart_after_crash: 'off' });
    onTestFinished(() => first.remove());
    await first.start();
    const stage = await Stage.open(first, 'shop');
    await createTable(stage);
    const standby = await stage.otherServer('standby');
    const either = `host=127.0.0.1,127.0.0.1 port=${first.port},${standby.server.port} dbname=shop user=postgres target_session_attrs=read-write`;
    const path = join(temporaryDirectory(), 'incident.wgr');
    const { child, output, ended } = startWaitgraph(
      ['record', either, '-o', path, '--stuck-after', '0', '--interval', '500ms'],
      { PGPASSWORD: first.password },
    );
    onTestFinished(() => child.kill('SIGKILL'));
    await expect.poll(() => output.stderr).toContain('recording to');

    const server = await fault(
      stage,
      () => expect.poll(() => output.stderr).toContain('cannot be read'),
      standby,
    );
    const [holder, waiter] = [
      await server.connect({ database: 'shop' }),
      await server.connect({ database: 'shop' }),
    ];
    await holder.query('begin; lock table t');
    waiter.query('table t').catch(() => undefined);
    await expect
      .poll(() => output.stderr, { timeout: 10_000 })
      .toContain(`blocked: pid ${holder.processID} is idle`);
    const counter = await server.connect();
    expect(await ownConnections(counter)).toBe(1);

    child.kill('SIGINT');
    expect(await ended).toMatchObject({ status: 0, stderr: expect.not.stringMatching(STACK_TRACE) });
    await expect.poll(() => ownConnections(counter)).toBe(0);
    const failures = [...new Recording(path).entries()].map(({ look }) => look.instances[0].failure !== null);
    expect(failures.filter((failed, index) => failed !== failures[index - 1])).toEqual([false, true, false]);
  });
});

describe('with a live server', () => {
  const world = usePostgres();

  test.for([
    ['snapshot', () => [world.stage.uri]],
    ['doctor', () => [world.stage.uri]],
    ['hold', () => [world.stage.uri, '--advisory', '1', '--for', '10m']],
    ['replay', () => [captureFile('deadlock')]],
    ['locks', () => []],
    ['agent', () => []],
  ])('%s ends quietly when its output goes to a closed pipe', async ([command, args]) => {
    const { child, ended } = startWaitgraph([command, ...args()], {
      WAITGRAPH_STATE_DIR: temporaryDirectory(),
    });
    child.stdout.destroy();
    expect(await ended).toMatchObject({ status: 0, stderr: expect.not.stringMatching(STACK_TRACE) });
    await expect.poll(() => ownConnections(world.stage.admin)).toBe(0);
  });

  describe('in a terminal', () => {
    needsPrograms('tmux');

    test.for([
      ['top', [], 'Nothing is stuck'],
      ['hold', ['--advisory', '1', '--for', '10m'], 'holding'],
    ])('%s ends, and leaves no connection, when the terminal goes away', async ([command, args, text]) => {
      const terminal = openTerminal([command, world.stage.uri, ...args], {
        WAITGRAPH_STATE_DIR: temporaryDirectory(),
      });
      await terminal.shows(text);
      const pid = terminal.pid();
      terminal.close();
      await expect.poll(() => readStat(pid)?.state ?? 'Z').toBe('Z');
      await expect.poll(() => ownConnections(world.stage.admin)).toBe(0);
    });
  });
});
