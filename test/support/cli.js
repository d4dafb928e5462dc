import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { onTestFinished } from 'vitest';

export const MAIN = fileURLToPath(new URL('../../dist/bin/waitgraph.cjs', import.meta.url));

export function temporaryDirectory() {
  const directory = mkdtempSync(join(tmpdir(), 'wg-test-'));
  onTestFinished(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

/** Without the developer's PG* variables and files, so that no test reaches a server of theirs. */
export function cleanEnvironment(env = {}) {
  const { PATH, WAITGRAPH_PG_BIN = '' } = process.env;
  return { PATH, WAITGRAPH_PG_BIN, HOME: temporaryDirectory(), LANG: 'C.UTF-8', ...env };
}

export function startWaitgraph(args, env, options = {}) {
  const child = spawn(process.execPath, [options.main ?? MAIN, ...args], {
    env: cleanEnvironment(env),
    ...options,
  });
  const output = { stdout: '', stderr: '' };
  for (const name of ['stdout', 'stderr'])
    child[name].setEncoding('utf8').on('data', (text) => (output[name] += text));
  return { child, output, ended: once(child, 'close').then(([status]) => ({ status, ...output })) };
}

export const waitgraph = (args, env, options) => startWaitgraph(args, env, options).ended;
