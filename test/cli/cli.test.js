import { execFileSync, spawnSync } from 'node:child_process';
import { chmodSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { SAMPLES } from '../../dist/samples/index.js';
import { createTable } from '../../dist/samples/postgres-locks.js';
import { findPostgres } from '../../dist/samples/scratch-postgres.js';
import { freePort } from '../../dist/samples/scratch-directory.js';
import { startWaitgraph, temporaryDirectory, waitgraph } from '../support/cli.js';
import { needsPrograms, skipUnless, usePostgres } from '../support/servers.js';

describe('snapshot', () => {
  const world = usePostgres();
  const stage = (name) => SAMPLES.find((sample) => sample.name === name).stage(world.stage);
  const snapshot = (...args) => waitgraph(['snapshot', world.stage.uri, ...args]);

  test('JSON has the documented fields, and its ids resolve', async () => {
    const { a, b, c } = await stage('deadlock');
    const { format, takenAt, nodes, findings, blindSpots } = JSON.parse(
      (await snapshot('--format', 'json')).stdout,
    );
    const idOf = (actor) => nodes.find(({ pid }) => pid === actor.pid).id;
    expect([format, new Date(takenAt).toISOString(), blindSpots]).toEqual([1, takenAt, []]);
    expect(nodes.find(({ pid }) => pid === c.pid)).toMatchObject({
      kind: 'backend',
      server: `127.0.0.1:${world.server.port}`,
      segment: null,
      slice: null,
      wait: { kind: 'lock', needs: 'all', on: [idOf(b)], evidence: 'observed' },
    });
    expect(findings).toMatchObject([
      {
        kind: 'deadlock',
        blocked: [idOf(c)],
        remedy: expect.stringContaining(`SELECT pg_cancel_backend(${b.pid}) FROM`),
      },
    ]);
    for (const part of ['roots', 'cycle'])
      expect(findings[0][part].sort()).toEqual([idOf(a), idOf(b)].sort());
  });

  test('the exit status says what was found only when asked', async () => {
    const status = async (...args) => (await snapshot(...args)).status;
    const absent = `host=127.0.0.1 port=${await freePort()}`;
    expect(await status('--fail-on', 'stuck', '--stuck-after', '0s')).toBe(0);
    expect([await status(absent), await status(absent, '--fail-on', 'stuck')]).toEqual([0, 1]);
    await stage('lock-queue');
    expect(await status()).toBe(0);
    expect(await status('--fail-on', 'stuck', '--stuck-after', '10m')).toBe(0);
    expect(await status('--fail-on', 'stuck', '--stuck-after', '200ms')).toBe(3);
    expect(await status('--fail-on', 'deadlock', '--stuck-after', '0s')).toBe(0);
    expect((await waitgraph(['snapshot', absent])).status).toBe(1);
  });

  test('a closed pipe is not an error', async () => {
    const { child, ended } = startWaitgraph(['snapshot', world.stage.uri]);
    child.stdout.destroy();
    expect(await ended).toMatchObject({ status: 0, stderr: '' });
  });

  test('without a terminal, the default command prints one report', async () => {
    expect(await waitgraph([world.stage.uri])).toMatchObject({
      status: 0,
      stdout: expect.stringMatching(/^OK {2}Nothing is stuck/),
    });
  });

  describe('of hostile text', () => {
    needsPrograms('dot');

    test('every format is safe, and only text shows literals unasked', async () => {
      await createTable(world.stage);
      const table = '"a""]; x\\ <b>\x1b[31m\x9b%%{`"';
      await (
        await world.stage.actor('a')
      ).run(`create table ${table}()`, 'begin', `lock ${table}`, "create role ann password 'hunter2'");
      await (await world.stage.actor('b')).block(`select 'private\x1b]0;\x07' from ${table}`);
      const output = {};
      for (const format of ['text', 'json', 'dot', 'mermaid']) {
        const [plain, kept] = [
          await snapshot('--format', format),
          await snapshot('--format', format, '--keep-literals'),
        ];
        expect([format, plain.stdout.includes('private'), kept.stdout.includes('private')]).toEqual([
          format,
          format === 'text',
          true,
        ]);
        expect((plain.stdout + kept.stdout).replaceAll('\n', '')).not.toMatch(/\p{Cc}|hunter2/u);
        output[format] = kept.stdout;
      }
      expect(JSON.parse(output.json).findings[0].summary).toContain(table);
      expect(
        execFileSync('dot', ['-Tplain'], { input: output.dot, encoding: 'utf8' }).match(/^(node|edge) /gm),
      ).toEqual(['node ', 'node ', 'edge ']);
      expect(output.mermaid.replace(/"(?:[^"<>`%\\]|<br>)*"/g, '""')).toBe(
        'flowchart BT\n  verdict[""]\n  n0[""]:::root\n  n1[""]\n  n1 -->|""| n0\n  classDef root stroke:red,stroke-width:3px\n',
      );
    });
  });
});

test.for([
  [['snapshot', '--format', 'xml'], 'Allowed choices'],
  [['snapshot', '--stuck-after', '5'], 'like 500ms'],
  [['top', '--interval', '1ms'], 'from 500ms'],
  [['demo', 'nope'], 'demo --list'],
  [['snapshot', 'sslmode=maybe'], 'sslmode must be'],
])('bad usage exits with 2: %j', async ([args, message]) => {
  expect(await waitgraph(args)).toEqual({ status: 2, stdout: '', stderr: expect.stringContaining(message) });
});

describe('demo', () => {
  test('lists every sample', async () => {
    expect((await waitgraph(['demo', '--list'])).stdout.match(/^\S+/gm)).toEqual(
      SAMPLES.map(({ name }) => name),
    );
  });

  test.for(['lock-queue', 'motion-deadlock'])(
    '%s with no server program shows a capture, and says so',
    async (name) => {
      const { status, stdout } = await waitgraph(['demo', name], { WAITGRAPH_PG_BIN: 'none' });
      expect([status, stdout]).toEqual([
        0,
        expect.stringMatching(/^This is a capture from a real [^]*Fix {2}Cancel pid \d+/),
      ]);
    },
  );

  describe('on a scratch server', () => {
    skipUnless(findPostgres(), 'no PostgreSQL server is installed');
    const scratchSpace = () => {
      const TMPDIR = temporaryDirectory();
      chmodSync(TMPDIR, 0o755);
      return { TMPDIR };
    };

    test('prints the report and leaves nothing', async () => {
      const env = scratchSpace();
      expect(await waitgraph(['demo'], env)).toMatchObject({
        status: 0,
        stdout: expect.stringMatching(/^DEADLOCK[^]*will not detect/),
      });
      expect(readdirSync(env.TMPDIR)).toEqual([]);
    });

    test.for([
      ['SIGINT', 'PG_VERSION'],
      ['SIGINT', 'postmaster.opts'],
      ['SIGKILL', 'postmaster.opts'],
    ])('leaves nothing after %s once %s exists', async ([signal, file]) => {
      const env = scratchSpace();
      const { child, ended } = startWaitgraph(['demo'], env);
      const read = (name) => readFileSync(join(env.TMPDIR, readdirSync(env.TMPDIR)[0], 'data', name), 'utf8');
      await expect.poll(() => read(file), { interval: 5 }).toBeTruthy();
      child.kill(signal);
      expect(await ended).toMatchObject({ status: signal === 'SIGINT' ? 130 : null, stdout: '' });
      await expect.poll(() => readdirSync(env.TMPDIR)).toEqual([]);
      expect(execFileSync('ps', ['-e', '-o', 'args='], { encoding: 'utf8' })).not.toMatch(
        new RegExp(`-D ${env.TMPDIR}`),
      );
    });

    test('leaves nothing after SIGKILL at the instant that it starts a program', async () => {
      const env = { ...process.env, ...scratchSpace() };
      const script = `
        import { ChildProcess } from 'node:child_process';
        import { Scratch } from '${new URL('../../dist/samples/scratch-directory.js', import.meta.url)}';
        const scratch = new Scratch('/bin');
        const { spawn } = ChildProcess.prototype;
        ChildProcess.prototype.spawn = function (options) {
          spawn.call(this, options);
          process.kill(process.pid, 'SIGKILL');
        };
        scratch.run('sleep', ['30.${process.pid}']);`;
      const { signal } = spawnSync(process.execPath, ['--input-type=module'], { env, input: script });
      expect(signal).toBe('SIGKILL');
      await expect.poll(() => readdirSync(env.TMPDIR)).toEqual([]);
      expect(execFileSync('ps', ['-e', '-o', 'args='], { encoding: 'utf8' })).not.toContain(
        `sleep 30.${process.pid}`,
      );
    });
  });
});
