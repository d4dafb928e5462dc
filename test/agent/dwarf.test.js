import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { beforeEach, describe, expect, onTestFinished, test, vi } from 'vitest';
import { readDebugInfo } from '../../dist/agent/host/binary/debug-info.js';
import { Inspector, loadProgram, MissingDebugInfo } from '../../dist/agent/host/binary/program.js';
import { ProcessMemory, TornRead } from '../../dist/agent/host/proc/memory.js';
import { temporaryDirectory } from '../support/cli.js';
import { needsPrograms } from '../support/servers.js';

needsPrograms('gcc', 'objcopy', 'dwz');

// The compiler is the oracle: the program prints its own offsets.
const SOURCE = `
  #include <stddef.h>
  #include <stdio.h>
  #include <unistd.h>
  typedef enum { LOW = -3, HIGH = 700 } Level;
  typedef struct { char flag; volatile long length; } Queue;
  typedef struct Link { short route; char gap[300]; Queue queue; union { int number; void *pointer; } data; Level level; struct Link *next; } Link;
  static Link ring = { -100, "", { 1, 1L << 40 }, { 7 }, HIGH, &ring };
  int main(int count, char **arguments) {
    printf("[%zu, %zu, %zu, %zu]\\n", sizeof ring, offsetof(Link, queue.length), offsetof(Link, data.pointer), offsetof(Link, next));
    fflush(stdout);
    return count > 1 ? read(0, &ring, 1) : 0;
  }`;
const WANTED = { variables: ['ring'], structs: ['Link', 'Queue', 'Absent'], constants: ['LOW', 'HIGH'] };

let directory;
const run = (program, ...args) => execFileSync(program, args, { cwd: directory, encoding: 'utf8' });
const compile = (name, ...flags) => run('gcc', '-O2', '-Wl,--build-id', ...flags, '-o', name, 'probe.c');
const read = (name = 'probe') => readDebugInfo(join(directory, name), join(directory, name), WANTED);

beforeEach(() => {
  directory = temporaryDirectory();
  writeFileSync(join(directory, 'probe.c'), SOURCE);
  vi.stubEnv('XDG_CACHE_HOME', join(directory, 'cache'));
  vi.stubEnv('WAITGRAPH_DEBUG_DIR', join(directory, 'debug'));
});

function expectRightLayouts() {
  const { structs, constants, variables } = read();
  const { size, fields } = structs.Link;
  expect([size, ...['queue.length', 'data.pointer', 'next'].map((name) => fields[name].offset)]).toEqual(
    JSON.parse(run('./probe')),
  );
  expect([Object.keys(structs).sort(), constants]).toEqual([['Link', 'Queue'], { LOW: -3, HIGH: 700 }]);
  expect(variables.ring).toBeGreaterThan(0);
}

function split(...linkFlags) {
  run('objcopy', '--only-keep-debug', 'probe', 'probe.debug');
  run('objcopy', '--strip-all', ...linkFlags, 'probe');
}

test.for(['-gdwarf-2 -gstrict-dwarf', '-gdwarf-4', '-gdwarf-5', '-g -gdwarf64', '-g -gz', '-g -flto'])(
  'layouts are read from gcc %s',
  (flags) => {
    compile('probe', ...flags.split(' '));
    expectRightLayouts();
  },
);

test.for(['sha1', 'none'])('a debug file is found by its link, with build id %s', (kind) => {
  compile('probe', '-g', `-Wl,--build-id=${kind}`);
  split('--add-gnu-debuglink=probe.debug');
  expectRightLayouts();
});

test('NAME.debug beside a binary needs no link', () => {
  compile('probe', '-g');
  split();
  expectRightLayouts();
});

test('a debug file is found by build id, even when installed after a first try, and then cached', () => {
  compile('probe', '-g', '-Wl,--build-id=0xabcdef01');
  split();
  renameSync(join(directory, 'probe.debug'), join(directory, 'elsewhere'));
  expect(read().structs).toEqual({});
  mkdirSync(join(directory, 'debug/.build-id/ab'), { recursive: true });
  renameSync(join(directory, 'elsewhere'), join(directory, 'debug/.build-id/ab/cdef01.debug'));
  expectRightLayouts();
  run('rm', '-r', 'debug');
  expectRightLayouts();
  expect(readdirSync(join(directory, 'cache/waitgraph'))).toEqual([expect.stringMatching(/^abcdef01-/)]);
});

describe('debuginfod', () => {
  needsPrograms('debuginfod-find');

  test('is asked only when the user names it, and a slow download is there for a later run', async () => {
    compile('probe', '-g', '-Wl,--build-id=0xabcdef02');
    split();
    const debugFile = readFileSync(join(directory, 'probe.debug'));
    run('rm', 'probe.debug');
    const requests = [];
    // The first request is never answered.
    const server = createServer(({ url }, response) => requests.push(url) > 1 && response.end(debugFile));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onTestFinished(() => server.close());
    const module = new URL('../../dist/agent/host/binary/debug-info.js', import.meta.url);
    const script = `import('${module}').then(({ readDebugInfo }) =>
      console.log(Object.keys(readDebugInfo('probe', 'probe', ${JSON.stringify(WANTED)}).structs).length))`;
    const structsWith = async (variables) => {
      const env = { PATH: process.env.PATH, HOME: directory, ...variables };
      return Number(
        (await promisify(execFile)(process.execPath, ['-e', script], { cwd: directory, env })).stdout,
      );
    };
    expect([await structsWith({}), requests]).toEqual([0, []]);
    const named = { DEBUGINFOD_URLS: `http://127.0.0.1:${server.address().port}` };
    expect(await structsWith(named)).toBe(0);
    await expect.poll(() => structsWith(named)).toBe(2);
    expect(new Set(requests)).toEqual(new Set(['/buildid/abcdef02/debuginfo']));
  });
});

test("another build's debug file is not used", () => {
  compile('probe', '-g');
  split('--add-gnu-debuglink=probe.debug');
  compile('probe.debug', '-g', '-O0');
  expect(read().structs).toEqual({});
});

test('types that dwz moved to a shared file are found', () => {
  compile('probe', '-g');
  compile('other', '-g', '-O1');
  run('dwz', '-m', 'shared.debug', 'probe', 'other');
  expectRightLayouts();
});

test('a damaged binary gives a result or an error, never a hang', () => {
  compile('probe', '-g', '-Wl,--build-id=none');
  const original = readFileSync(join(directory, 'probe'));
  const outcomes = new Set();
  for (let round = 0, seed = 1; round < 600; round++) {
    const bytes = Buffer.from(original);
    // The debug sections and their headers are at the end.
    for (let flip = 0; flip < 4; flip++)
      bytes[bytes.length - 1 - ((seed = (seed * 48271) % 2147483647) % 8000)] = seed >> 8;
    writeFileSync(join(directory, 'damaged'), bytes);
    try {
      outcomes.add(typeof read('damaged'));
    } catch (error) {
      outcomes.add(error instanceof TypeError ? error : 'error');
    }
  }
  expect([...outcomes].sort()).toEqual(['error', 'object']);
});

test.for(['-pie', '-no-pie'])(
  'a running %s program is read by field name, and endless or wild walks are dropped',
  async (flag) => {
    compile('probe', '-g', '-fPIE', flag);
    const child = spawn(join(directory, 'probe'), ['wait']);
    onTestFinished(() => child.kill());
    await once(child.stdout, 'data');
    const memory = new ProcessMemory(child.pid);
    onTestFinished(() => memory.close());
    const inspector = new Inspector(memory, loadProgram(child.pid, [], WANTED, new Map()));
    const ring = inspector.struct('Link', inspector.address('ring'));
    expect(['route', 'queue.length', 'data.number', 'level', 'next'].map((name) => ring.get(name))).toEqual([
      -100,
      2 ** 40,
      7,
      700,
      ring.address,
    ]);
    expect(() => ring.get('absent')).toThrow(MissingDebugInfo);
    expect(() => inspector.chain('Link', ring.address, 50)).toThrow(TornRead);
    expect(() => inspector.array('Link', ring.address, -1, 50)).toThrow(TornRead);
    expect(() => inspector.struct('Link', 8)).toThrow(TornRead);
  },
);
