import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { probeObstacle } from '../../dist/agent/probes/obstacles.js';
import { readStat } from '../../dist/agent/host/proc/process.js';
import { startWaitgraph, temporaryDirectory, waitgraph } from './cli.js';
import { skipUnless } from './servers.js';

export const OBSTACLE = probeObstacle();
export const needsProbes = () => skipUnless(!OBSTACLE, OBSTACLE);

export const isStopped = (pid) => readStat(pid)?.state === 'T';
export const isAlive = (pid) => ![undefined, 'Z'].includes(readStat(pid)?.state);

export function childPids(pid) {
  try {
    const lists = readdirSync(`/proc/${pid}/task`).map((task) =>
      readFileSync(`/proc/${pid}/task/${task}/children`, 'utf8'),
    );
    return (lists.join(' ').match(/\d+/g) ?? []).map(Number);
  } catch {
    return [];
  }
}

export function signal(pid, name) {
  try {
    process.kill(pid, name);
  } catch (error) {
    if (error.code !== 'ESRCH') throw error;
  }
}

/** Runs commands with a state directory of their own, so that `release` ends no hold but the test's. */
export function prober(extra = {}) {
  const { WAITGRAPH_BPFTRACE = '' } = process.env;
  const env = { WAITGRAPH_STATE_DIR: temporaryDirectory(), WAITGRAPH_BPFTRACE, ...extra };
  const started = [];
  onTestFinished(async () => {
    for (const { child } of started) child.kill('SIGKILL');
    if (readdirSync(env.WAITGRAPH_STATE_DIR).length > 0) await startWaitgraph(['release'], {}, { env }).ended;
  });
  const start = (...args) => {
    const command = startWaitgraph(args, env, { detached: true });
    started.push(command);
    const text = () => command.output.stdout + command.output.stderr;
    return Object.assign(command, {
      async prints(pattern) {
        // A failed `expect` every few milliseconds would take a good part of a core.
        const isThere = () => (pattern.test ? pattern.test(text()) : text().includes(pattern));
        for (const deadline = Date.now() + 60_000; !isThere() && Date.now() < deadline;) await sleep(5);
        expect(text()).toMatch(pattern);
      },
      events: () => command.output.stdout.split('\n').slice(0, -1).map(JSON.parse),
      /** Its descendants: the supervisor and bpftrace of a hold, or the bpftrace of a trace. */
      helpers: () => childPids(command.child.pid).flatMap((pid) => [pid, ...childPids(pid)]),
      interrupt: () => (signal(-command.child.pid, 'SIGINT'), command.ended),
    });
  };
  return {
    env,
    start,
    run: (...args) => waitgraph(args, env),
    async arm(...args) {
      const command = start(...args);
      await command.prints(/^(armed|waitgraph: (?!the profile))/m);
      expect(command.output.stdout + command.output.stderr).toMatch(/^armed/m);
      return command;
    },
  };
}

export const descendants = (pid) => childPids(pid).flatMap((child) => [child, ...descendants(child)]);
