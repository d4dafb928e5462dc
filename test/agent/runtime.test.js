import { execFileSync } from 'node:child_process';
import { readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { RemoteAgent } from '../../dist/agent/remote/client.js';
import { commandFor } from '../../dist/agent/remote/command.js';
import { temporaryDirectory, waitgraph } from '../support/cli.js';

const TOOLS = ['sh', 'uname', 'getconf', 'sha256sum', 'mkdir', 'mktemp', 'head', 'chmod', 'mv', 'rm'];
const pathOf = (name) => execFileSync('sh', ['-c', 'command -v "$0"', name], { encoding: 'utf8' }).trim();

/** Starts an agent on a host that has only the basic tools, with scripts in place of some. */
async function agentWith(scripts, sendsRuntime = true) {
  const [bin, home] = [temporaryDirectory(), temporaryDirectory()];
  for (const name of TOOLS.filter((tool) => !scripts[tool])) symlinkSync(pathOf(name), join(bin, name));
  for (const [name, script] of Object.entries(scripts))
    writeFileSync(join(bin, name), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  const template = ['env', '-i', `PATH=${bin}`, `HOME=${home}`, 'node', '{agent}'];
  const agent = new RemoteAgent('far', commandFor(template, 'far', true, sendsRuntime));
  onTestFinished(() => agent.close());
  await agent.opened().catch(() => undefined);
  return { agent, files: readdirSync(home, { recursive: true }).filter((name) => name.includes('node')) };
}

const OLD_NODE = { node: 'echo "node: bad option: $1" >&2; exit 9' };

test.for([
  ['no Node', {}],
  ['an old Node', OLD_NODE],
])('a host with %s is offered ours', async ([, scripts]) => {
  const { agent } = await agentWith(scripts, false);
  expect(agent.failure).toMatch(/^the host has no usable Node/);
  expect(agent.fix).toContain('--send-runtime');
});

test('an old Node is passed over for ours', async () => {
  const { agent, files } = await agentWith(OLD_NODE);
  expect([agent.failure, files]).toEqual([
    undefined,
    [expect.stringMatching(/^.cache\/waitgraph\/node-\w{16}$/)],
  ]);
});

test.for([
  ['another architecture', { uname: 'echo ppc64le' }, /it is for \w+, and the host is ppc64le$/],
  [
    'the C library of RHEL 7',
    { getconf: 'echo glibc 2.17' },
    /it needs glibc 2\.\d+, and the host has glibc 2\.17$/,
  ],
  ['musl', { getconf: 'exit 1' }, /the host has another C library$/],
  ['a link that alters bytes', { head: `${pathOf('head')} "$@"; echo` }, /wrong SHA-256 digest$/],
])('a host with %s gets a plain message, and keeps no file', async ([, scripts, message]) => {
  const { agent, files } = await agentWith(scripts);
  expect(agent.failure).toMatch(message);
  expect(files).toEqual([]);
});

test('--send-runtime refuses a command that does not start Node', async () => {
  const args = ['snapshot', 'host=/nonexistent', '--send-runtime', '--agent-command', 'waitgraph agent'];
  expect(await waitgraph(args)).toMatchObject({ status: 2, stderr: expect.stringContaining('node {agent}') });
});
