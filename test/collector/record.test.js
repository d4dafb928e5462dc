import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { text } from 'node:stream/consumers';
import { stripVTControlCharacters } from 'node:util';
import { describe, expect, onTestFinished, test } from 'vitest';
import { SAMPLES } from '../../dist/samples/index.js';
import { cleanEnvironment, MAIN, startWaitgraph, temporaryDirectory, waitgraph } from '../support/cli.js';
import { startReceiver } from '../support/otlp.js';
import { looksOf, readLooks, recordLooks, START, temporaryFile } from '../support/recordings.js';
import { needsPrograms, usePostgres } from '../support/servers.js';
import { openTerminal } from '../support/terminal.js';

const json = async (...args) =>
  JSON.parse((await waitgraph(['snapshot', '--format', 'json', ...args])).stdout);

/** The disk is full, as far as this process can tell, once a file has 3 blocks. */
async function withLittleRoom(args) {
  const child = spawn('sh', ['-c', 'ulimit -f 6; exec "$@"', 'sh', process.execPath, MAIN, ...args], {
    env: cleanEnvironment(),
  });
  const [stderr, [status]] = await Promise.all([text(child.stderr), once(child, 'close')]);
  return { status, stderr };
}

describe('on a live server', () => {
  const world = usePostgres();
  const stage = (name) => SAMPLES.find((sample) => sample.name === name).stage(world.stage);
  const command = (path, ...args) => [
    'record',
    world.stage.uri,
    '--output',
    path,
    '--interval',
    '500ms',
    ...args,
  ];
  const start = (...args) => {
    const recorder = startWaitgraph(command(...args));
    onTestFinished(() => recorder.child.kill('SIGKILL'));
    return recorder;
  };
  const hasLooks = (path, count) => expect.poll(() => readLooks(path).length).toBeGreaterThanOrEqual(count);

  describe('in a terminal', () => {
    needsPrograms('tmux');

    test('a deadlock is recorded, the recorder is killed, and replay gives the same finding as live', async () => {
      const path = temporaryFile();
      const { child, output, ended } = start(path);
      await hasLooks(path, 2);
      const { a, b } = await stage('deadlock');
      await expect.poll(() => output.stderr).toContain('deadlock: pid');
      const [{ kind, roots, blocked, cycle, summary }] = (await json(world.stage.uri)).findings;
      await hasLooks(path, readLooks(path).length + 1);
      child.kill('SIGKILL');
      await ended;
      await world.stage.admin.query(`select pg_terminate_backend(${a.pid}), pg_terminate_backend(${b.pid})`);

      expect(statSync(path).mode & 0o777).toBe(0o600);
      expect((await json('--from', path)).findings).toMatchObject([{ kind, roots, blocked, cycle, summary }]);
      expect((await json('--from', path, '--at', '+800ms')).findings).toEqual([]);
      expect((await waitgraph(['snapshot', '--from', path, '--fail-on', 'deadlock'])).status).toBe(3);
      await openTerminal(['replay', path]).shows(`DEADLOCK ${summary}`);
    });

    test.for([
      ['record', (path) => command(path, '--otlp'), '0'],
      ['top', () => ['top', world.stage.uri, '--otlp'], '129'],
    ])(
      'when the terminal of %s goes away, it flushes and ends, with no stack trace',
      async ([, args, status]) => {
        await stage('deadlock');
        const { env, spans } = await startReceiver();
        const [path, log] = [temporaryFile(), temporaryFile('log')];
        // As a login shell does, this one passes the hang-up on.
        const script = `"$@" </dev/tty 2>>"$0" & trap 'kill -HUP $!; wait $!; echo "status $?" >>"$0"' HUP; wait`;
        const tmux = (...words) =>
          execFileSync('tmux', ['-f', '/dev/null', '-S', `${log}.tmux`, ...words], {
            env: cleanEnvironment(env),
            encoding: 'utf8',
          });
        tmux('new-session', '-d', 'sh', '-c', script, log, process.execPath, MAIN, ...args(path));
        try {
          await expect
            .poll(() => tmux('capture-pane', '-p') + readFileSync(log, 'utf8'))
            .toContain('wait for each other');
        } finally {
          tmux('kill-server');
        }
        await expect.poll(() => readFileSync(log, 'utf8')).toMatch(/status \d+/);
        expect(stripVTControlCharacters(readFileSync(log, 'utf8')).replace(/^waitgraph: .*\n/gm, '')).toBe(
          `status ${status}\n`,
        );
        expect(spans.filter(({ isError }) => isError)).toHaveLength(2);
      },
    );

    test('the dashboard saves what it has seen, without literals', async () => {
      const { b } = await stage('lock-queue');
      const directory = temporaryDirectory();
      const before = process.cwd();
      process.chdir(directory);
      const terminal = openTerminal([world.stage.uri, '--interval', '500ms', '--stuck-after', '0s']);
      process.chdir(before);
      await terminal.shows('STUCK');
      await world.stage.admin.query(`select pg_cancel_backend(${b.pid})`);
      await terminal.shows('Nobody waits for it now');
      terminal.press('s');
      await terminal.shows(/Saved the last \w+ to waitgraph-\d{8}-\d{6}\.wgr/);
      const path = join(directory, readdirSync(directory)[0]);
      expect((await waitgraph(['replay', path])).stdout).toMatch(/blocks 2 sessions[^]*where id = \?/);
    });
  });

  test('a file is replaced or continued only when that is asked for', async () => {
    const path = temporaryFile();
    const run = (...args) => waitgraph(command(path, '--for', '1ms', ...args));
    writeFileSync(path, 'precious');
    expect(await run()).toMatchObject({ status: 2, stderr: expect.stringContaining('exists already') });
    expect(await run('--append')).toMatchObject({
      status: 2,
      stderr: expect.stringContaining('not a waitgraph recording'),
    });
    expect((await waitgraph(['record', world.server.uri('absent'), '-o', path, '--overwrite'])).status).toBe(
      1,
    );
    expect(readFileSync(path, 'utf8')).toBe('precious');
    expect([(await run('--overwrite')).status, (await run('--append')).status]).toEqual([0, 0]);
    expect([readLooks(path).length, statSync(path).mode & 0o777]).toEqual([4, 0o600]);
  });

  test('a full disk ends it with a plain message, and what was written opens', async () => {
    const path = temporaryFile();
    const actor = await world.stage.actor('busy');
    const churn = setInterval(
      () =>
        actor.isBusy ||
        actor.start(`select 1 as "${crypto.getRandomValues(new BigUint64Array(30)).join('", 1 as "')}"`),
      200,
    );
    onTestFinished(() => clearInterval(churn));
    expect(await withLittleRoom(command(path))).toEqual({
      status: 1,
      stderr: `waitgraph: recording to ${path}\nwaitgraph: cannot write ${path}: file too large\n`,
    });
    expect(await waitgraph(['snapshot', '--from', path])).toMatchObject({
      status: 0,
      stderr: expect.stringContaining('last whole entry'),
    });
  });

  test.for([0, 1])(
    '--append on a full disk keeps the recording, with %i bytes cut off',
    async (cut, { skip }) => {
      const [disk, after] = [temporaryDirectory(), temporaryDirectory()];
      const mount = ['-rm', 'sh', '-c', 'mount -t tmpfs -o size=256k tmpfs "$0" && eval "$1"', disk];
      skip(spawnSync('unshare', [...mount, ':']).status !== 0, 'a tmpfs cannot be mounted');
      const old = recordLooks(looksOf(['deadlock', 4]));
      const script = `head -c -${cut} "$OLD" > "$0/r.wgr"; cat /dev/zero > "$0/filler" 2> /dev/null
      shift; "$@"; rm "$0/filler"; cp "$0"/* "$AFTER"`;
      const args = command(join(disk, 'r.wgr'), '--append', '--for', '1s');
      const child = spawn('unshare', [...mount, script, process.execPath, MAIN, ...args], {
        env: cleanEnvironment({ OLD: old, AFTER: after }),
      });
      const [stderr] = await Promise.all([text(child.stderr), once(child, 'close')]);
      // A whole file may have room left in its last page.
      if (cut) expect(stderr).toContain('r.wgr: no space left on device');
      expect(readdirSync(after)).toEqual(['r.wgr']);
      expect(readLooks(join(after, 'r.wgr')).slice(0, 4 - cut)).toEqual(readLooks(old).slice(0, 4 - cut));
    },
  );

  test('a second recorder is refused, until the first is killed', async () => {
    const path = temporaryFile();
    const first = start(path);
    await hasLooks(path, 1);
    for (const flag of ['--append', '--overwrite'])
      expect(await waitgraph(command(path, flag))).toMatchObject({
        status: 2,
        stderr: expect.stringContaining('another recorder is writing'),
      });
    await hasLooks(path, readLooks(path).length + 2);
    first.child.kill('SIGKILL');
    await first.ended;
    const before = readLooks(path).length;
    expect((await waitgraph(command(path, '--append', '--for', '500ms'))).status).toBe(0);
    expect(readLooks(path).length).toBeGreaterThan(before);
  });

  test('with no terminal it outlives a hang-up and a closed pipe, and an interrupt is its normal end', async () => {
    const path = temporaryFile();
    const { child, ended } = start(path);
    child.stderr.destroy();
    await hasLooks(path, 1);
    child.kill('SIGHUP');
    await hasLooks(path, readLooks(path).length + 2);
    child.kill('SIGINT');
    expect((await ended).status).toBe(0);
  });

  test('--on-stuck writes nothing until something is stuck, and then what led up to it', async () => {
    const path = temporaryFile();
    const { output } = start(path, '--on-stuck', '--stuck-after', '1s');
    await expect.poll(() => output.stderr).toContain('2m either side');
    expect((await waitgraph(['snapshot', '--from', path])).stderr).toContain('nothing got stuck');
    const stagedAt = Date.now();
    await stage('lock-queue');
    await hasLooks(path, 3);
    expect(readLooks(path)[0].takenAt).toBeLessThan(stagedAt);
  });
});

describe('replay', () => {
  needsPrograms('tmux');

  test('plays, pauses, steps, seeks and jumps, and acts on no server', async () => {
    const path = recordLooks(
      looksOf(['idle-transaction', 30], ['lock-queue', 30], ['idle-transaction', 600], ['deadlock', 20]),
    );
    const terminal = openTerminal(['replay', path], { TZ: 'UTC' });
    await terminal.shows(/blocks 2 sessions .* REPLAY PLAYING 1x 2030-03-01 12:00:3\d .* of 680 looks/);
    for (const [keys, screen] of [
      [[' '], 'PAUSED'],
      [['g', '12:00:10', 'Enter'], /Nobody waits for it now.* PAUSED 1x 2030-03-01 12:00:10/],
      [['.'], ' 12 of 680'],
      [[']'], ' 22 of 680'],
      [[','], ' 21 of 680'],
      [['n'], /blocks 2 sessions .* 32 of 680/],
      [['c'], 'This is a recording: there is no server to act on'],
      [['n'], /DEADLOCK .* 662 of 680/],
      [['g', 'noon', 'Enter'], 'Cannot read the time "noon"'],
      [['++++', ' '], /DEADLOCK .* END 16x .* 680 of 680/],
      [['?'], 'the next finding'],
      [['q'], 'exit status 0 icanon'],
    ]) {
      terminal.press(...keys);
      await terminal.shows(screen);
    }
  });
});

describe('export', () => {
  const incident = () =>
    recordLooks(looksOf(['motion-deadlock', 3], ['lock-queue', 3], ['motion-deadlock', 3]));

  test('writes a private file, and replaces none unasked', async () => {
    const [path, output] = [incident(), temporaryFile('trace.json')];
    const run = async (...args) =>
      (await waitgraph(['export', path, '--format', 'perfetto', '--output', ...args])).stderr;
    expect([
      await run(output),
      await run(output),
      await run(output, '--overwrite'),
      await run(path, '--overwrite'),
    ]).toEqual([
      '',
      expect.stringContaining('exists already'),
      '',
      expect.stringContaining('is the recording itself'),
    ]);
    expect([statSync(output).mode & 0o777, readLooks(path)[0].takenAt]).toEqual([0o600, START]);
  });

  test('a full disk gives a plain message and no half of a file', async () => {
    const output = temporaryFile('page.html');
    expect(await withLittleRoom(['export', incident(), '--format', 'html', '-o', output])).toEqual({
      status: 1,
      stderr: `waitgraph: cannot write ${output}: file too large\n`,
    });
    expect(readdirSync(dirname(output))).toEqual([]);
  });

  test('a closed pipe is not an error', async () => {
    const { child, ended } = startWaitgraph(['export', incident(), '--format', 'otlp-json']);
    child.stdout.destroy();
    expect(await ended).toMatchObject({ status: 0, stderr: '' });
  });
});

test.for([
  [['snapshot', '--at', 'end'], '--at needs --from'],
  [['snapshot', 'db', '--from', 'x'], 'not both'],
  [['replay', '/'], 'not a regular file'],
  [['replay', 'absent.wgr'], 'cannot read absent.wgr: no such file'],
  [['record'], '--output'],
  [['record', '-o', 'x', '--max-size', 'lots'], 'like 200MB'],
  [['export', 'x'], '--format'],
])('bad usage exits with 2: %j', async ([args, message]) => {
  expect(await waitgraph(args)).toEqual({ status: 2, stdout: '', stderr: expect.stringContaining(message) });
});
