import { execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { Bpftrace } from '../../../dist/agent/probes/bpftrace.js';
import { installedVersion } from '../../../dist/agent/probes/obstacles.js';
import { MAIN, temporaryDirectory } from '../../support/cli.js';
import { needsProbes, prober } from '../../support/probes.js';
import { needsPrograms, usePostgres } from '../../support/servers.js';

needsProbes();

describe('a program that does not load', () => {
  async function failureOf(body) {
    const bpftrace = new Bpftrace({ text: `interval:ms:10 { ${body} exit(); }`, probes: 1 }, () => undefined);
    bpftrace.load();
    return (await bpftrace.ended).message;
  }

  test("gets bpftrace's own error, and the version is not blamed", async () => {
    const message = await failureOf('@a = $unset;');
    expect(message).toMatch(/^bpftrace \d\S+ failed \(.*\$unset.*--print-script/);
    expect(message).not.toMatch(/or later/);
  });
});

describe('a function that is in both symbol tables', () => {
  needsPrograms('gcc');

  test('is seen once for each call', async () => {
    const directory = temporaryDirectory();
    const [source, binary, profile] = ['sender.c', 'sender', 'profile.json'].map((name) =>
      join(directory, name),
    );
    writeFileSync(
      source,
      `#include <stdio.h>
      void put(void) {}
      int main() { puts("ready"); fflush(stdout); while (getchar() >= 0) put(); }`,
    );
    writeFileSync(
      profile,
      JSON.stringify({ name: 'sender', points: [{ event: 'send', function: 'put', counts: 'rows' }] }),
    );
    execFileSync('gcc', ['-O0', '-rdynamic', '-o', binary, source]);
    const sender = spawn(binary);
    onTestFinished(() => sender.kill('SIGKILL'));
    await once(sender.stdout, 'data');
    const trace = await prober().arm(
      'trace',
      '--process',
      String(sender.pid),
      '--profile',
      profile,
      '--format',
      'json',
    );
    sender.stdin.end('0123456789');
    await trace.ended;
    expect(trace.events().reduce((sum, { rows }) => sum + rows, 0)).toBe(10);
  });
});

describe('on a server', () => {
  const world = usePostgres();
  needsPrograms('unshare');

  test.for(['trace', 'hold --on-release', 'hold --on-acquire'])(
    '%s loads with many targets',
    async (command) => {
      const targets = [...Array(12).keys()].flatMap((n) => [
        '--advisory',
        String(n),
        '--application',
        `${'application '.repeat(4)}${n}`,
      ]);
      const [name, ...moment] = command.split(' ');
      const armed = await prober().arm(name, world.stage.uri, ...moment, ...targets);
      await armed.interrupt();
    },
  );

  test('without tracefs it loads, or says to mount that if this bpftrace needs it', () => {
    const hide =
      'for place in /sys/kernel/tracing /sys/kernel/debug; do mount -t tmpfs tmpfs $place; done; exec "$@"';
    const { status, stderr } = spawnSync(
      'unshare',
      ['--mount', 'sh', '-c', hide, 'sh', process.execPath, MAIN, 'trace', world.stage.uri, '--for', '100ms'],
      { encoding: 'utf8' },
    );
    expect([status, stderr]).toEqual(
      installedVersion().minor >= 25
        ? [
            1,
            expect.stringMatching(
              /needs tracefs, which is not mounted; mount it with: sudo mount -t tracefs/,
            ),
          ]
        : [0, expect.stringMatching(/^armed/)],
    );
  });
});
