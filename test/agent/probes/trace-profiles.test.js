import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test } from 'vitest';
import { returnAddresses } from '../../../dist/agent/host/binary/calls.js';
import { InputError } from '../../../dist/agent/errors.js';
import { parseProfile } from '../../../dist/agent/probes/profile-file.js';
import { PROFILES } from '../../../dist/agent/probes/profiles.js';
import { cleanEnvironment, MAIN, temporaryDirectory, waitgraph } from '../../support/cli.js';
import { childPids, isStopped, needsProbes, prober } from '../../support/probes.js';
import { needsPrograms } from '../../support/servers.js';

const file = { function: 'flock', library: 'libc.so', key: [{ argument: 1, type: 'int32' }] };
const operation = { argument: 2, type: 'int32', mask: 11 };
const FLOCK = {
  name: 'flock',
  modes: { shared: 1, exclusive: 2 },
  points: [
    { event: 'get', ...file, when: [{ ...operation, differs: 8 }], mode: operation },
    {
      event: 'outcome',
      function: 'flock',
      library: 'libc.so',
      granted: [{ result: true, type: 'int32', equals: 0 }],
    },
    { event: 'release', ...file, when: [{ ...operation, equals: 8 }], stop: [] },
  ],
};

function save(name, content) {
  const path = join(temporaryDirectory(), name);
  writeFileSync(path, content);
  return path;
}

async function launch(program, ...args) {
  const child = spawn(program, args);
  onTestFinished(() => child.kill('SIGKILL'));
  await once(child.stdout, 'data');
  return child;
}

describe('a profile file', () => {
  test('may be any built-in profile, as it is printed', () => {
    for (const profile of PROFILES) expect(parseProfile(JSON.stringify(profile))).toEqual(profile);
  });

  const withPoint = (change) => JSON.stringify({ ...FLOCK, points: [{ ...FLOCK.points[0], ...change }] });
  test.each([
    ['{"name": "x",}', /not JSON/],
    [Buffer.from(JSON.stringify(FLOCK), 'utf16le').toString(), /not UTF-8/],
    [withPoint({ function: 'f { system("id") }' }), /points.0.function: must be a C identifier/],
    [withPoint({ function: '*' }), /C identifier/],
    [withPoint({ library: '../../x' }), /must be a file name/],
    [withPoint({ key: [{ argument: 7 }] }), /points.0.key.0.argument/],
    [withPoint({ key: [{ argument: 1, variable: 'x' }] }), /exactly one of/],
    [withPoint({ key: [{ result: true }] }), /there is no result/],
    [withPoint({ kye: [] }), /kye/],
    [withPoint({ event: 'release' }), /needs a get point/],
  ])('is refused with the place of its fault: %#', (text, pattern) => {
    expect(() => parseProfile(text)).toThrow(pattern);
  });

  test('gives only clear errors when it is damaged', () => {
    const text = JSON.stringify(FLOCK);
    const pieces = fc.constantFrom('', 'null', '[]', '{}', '"', '-1', '1e99', '"__proto__"', ',', '*');
    fc.assert(
      fc.property(fc.nat(text.length), fc.nat(12), pieces, (at, length, piece) => {
        try {
          parseProfile(text.slice(0, at) + piece + text.slice(at + length));
        } catch (error) {
          expect(error).toBeInstanceOf(InputError);
        }
      }),
      { seed: 1, numRuns: 2000 },
    );
  });

  test("Oracle's is labelled as never run", async () => {
    expect((await waitgraph(['profiles'])).stdout).toMatch(/^oracle-12.1 .*never run against Oracle/m);
  });
});

test.each([
  ['arm64', '1f2003d5 03000094 ffffff97', { 0x1010: [0x1008], 0x1004: [0x100c] }],
  ['x64', '90 e80a000000 e8f9ffffff', { 0x1010: [0x1006], 0x1004: [0x100b] }],
])('calls are found in %s code, forwards and backwards', (architecture, code, expected) => {
  const elf = { section: () => Buffer.from(code.replaceAll(' ', ''), 'hex'), addressOf: () => 0x1000 };
  expect(Object.fromEntries(returnAddresses(elf, [0x1010, 0x1004], architecture))).toEqual(expected);
});

describe('a bare process', () => {
  needsProbes();
  needsPrograms('perl', 'flock', 'gcc');

  const LOCKER = `$| = 1; open A, '>', "$ARGV[0].a"; open B, '>', "$ARGV[0].b"; print "ready\\n";
    while (<STDIN>) { flock A, 2; flock B, 1; select undef, undef, undef, 0.05; flock A, 8; flock B, 8; print "done\\n" } flock A, 2`;
  const round = (child) => (child.stdin.write('\n'), once(child.stdout, 'data'));

  test("Perl's file locks are traced and held with a user's profile, and another Perl is left alone", async () => {
    // As Windows saves it.
    const profile = save('flock.json', `\ufeff${JSON.stringify(FLOCK, null, 2).replaceAll('\n', '\r\n')}`);
    const [perl, other] = await Promise.all(
      ['one', 'two'].map((name) => launch('perl', '-e', LOCKER, `${profile}.${name}`)),
    );
    const aim = ['--process', String(perl.pid), '--profile', profile];
    const probes = prober();

    const trace = await probes.arm('trace', ...aim, '--format', 'json');
    await Promise.all([round(perl), round(other)]);
    await expect
      .poll(() => trace.events().map(({ event, mode, pid }) => [event, mode, pid]))
      .toEqual(
        ['get', 'release'].flatMap((event) => ['exclusive', 'shared'].map((mode) => [event, mode, perl.pid])),
      );
    expect(trace.events()[2].heldUs).toBeGreaterThanOrEqual(50_000);

    const hold = await probes.arm('hold', ...aim, '--on-release', '--mode', 'exclusive');
    await round(other);
    const finished = round(perl);
    await hold.prints(
      `holding pid ${perl.pid} for 1m, stopped as it is about to release exclusive on enqueue 0x`,
    );
    const tryLock = () => execFileSync('flock', ['--nonblock', `${profile}.one.a`, 'true']);
    expect(tryLock).toThrow();
    await hold.interrupt();
    await finished;
    tryLock();

    perl.stdin.end();
    expect((await trace.ended).status).toBe(0);
    expect(trace.events().at(-1)).toMatchObject({ event: 'release', mode: 'exclusive', reason: 'exit' });
  });

  test('from inside a container, a process with the same pid in another is left out', async () => {
    const profile = save('flock.json', JSON.stringify(FLOCK));
    const contained = ['--pid', '--fork', '--kill-child', '--mount-proc', 'perl', '-e', LOCKER];
    const [perl, other] = await Promise.all(
      ['one', 'two'].map((name) => launch('unshare', ...contained, `${profile}.${name}`)),
    );
    const inside = ['--target', childPids(perl.pid)[0], '--pid', '--mount', process.execPath, MAIN];
    const aim = ['--process', '1', '--profile', profile, '--format', 'json'];
    const trace = spawn('nsenter', [...inside, 'trace', ...aim], { env: cleanEnvironment(prober().env) });
    await once(trace.stderr, 'data');
    const events = [];
    createInterface(trace.stdout).on('line', (line) => events.push(JSON.parse(line).event));
    // At the end of its input a locker takes one more lock, which must not be shown.
    other.stdin.end();
    await once(other, 'close');
    await round(perl);
    await expect.poll(() => events).toEqual(['get', 'get', 'release', 'release']);
  });

  test("Oracle's profile loads, on a program that only has functions of those names", async () => {
    const source = save(
      'standin.c',
      `#include <stdio.h>
      void ksqgtlctx(long at, int b, int c, int d, int type) {}
      void ksqrcli(long at) {}
      void ksqrcl(long at) { ksqrcli(at); }
      int main() {
        for (;;) {
          puts("ready"); fflush(stdout);
          if (getchar() < 0) return 0;
          ksqgtlctx(16, 0, 0, 0, 39); ksqgtlctx(32, 0, 0, 0, 167); ksqgtlctx(48, 0, 0, 0, 167);
          ksqrcl(16); ksqrcl(32); ksqrcli(48);
        }
      }`,
    );
    execFileSync('gcc', ['-O0', '-o', `${source}.out`, source]);
    const program = await launch(`${source}.out`);
    const aim = ['--process', String(program.pid), '--profile', 'oracle-12.1'];
    const probes = prober();
    const trace = await probes.arm('trace', ...aim, '--type', 'MS', '--format', 'json');
    const hold = await probes.arm('hold', ...aim, '--on-release', '--for', '200ms');
    program.stdin.write('\n');
    expect((await hold.ended).stdout).toMatch(/about to release MS 0x20\nreleased/);
    await expect
      .poll(() => trace.events().map(({ event, object }) => `${event} ${object}`))
      .toEqual(['get MS 0x20', 'get MS 0x30', 'release MS 0x20', 'release MS 0x30']);
    expect([isStopped(program.pid), trace.output.stderr]).toEqual([
      false,
      expect.stringContaining('never run against Oracle'),
    ]);
  });
});
