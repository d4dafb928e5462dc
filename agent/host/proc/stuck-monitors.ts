import { setTimeout as sleep } from 'node:timers/promises';
import { APPLICATION_NAME } from '../../connect/open.js';
import type { Target } from '../../connect/target.js';
import type { DebugInfo } from '../binary/debug-info.js';
import { Inspector, loadProgram } from '../binary/program.js';
import { withMemory } from './memory.js';
import {
  kernelFunctionOf,
  orNothing,
  processFacts,
  readStat,
  readTitle,
  type ProcessStat,
} from './process.js';
import { parseTitle } from './titles.js';

/** On a server that is merely busy, nobody sleeps this long on a lightweight lock. */
const STUCK_MILLIS = 1000;
const POLL_MILLIS = 50;
/** A timer or a reload wakes a waiter, which goes back to sleep. */
const SIGNALS = { wakes: 3, cpuMillis: 10 };

/** No timeout ends a sleep on a semaphore or a mutex, and neither does the client's leaving. */
const sleepsOnLock = (stat: ProcessStat): boolean =>
  stat.state === 'S' && /futex|semtimedop/.test(kernelFunctionOf(stat.pid) ?? '');

/** It is exported, so a stripped binary has it. */
const NAME = { variables: ['application_name'], structs: [], constants: [] };
const binaries = new Map<string, DebugInfo>();

/** False without ptrace permission. */
function isMonitor({ pid, parent }: ProcessStat): boolean {
  const wanted = Buffer.from(`${APPLICATION_NAME}\0`);
  const name = orNothing(() =>
    withMemory(pid, (memory) => {
      const { pointer } = new Inspector(memory, loadProgram(parent, [], NAME, binaries));
      return memory.bytes(pointer('application_name'), wanted.length);
    }),
  );
  return name?.equals(wanted) ?? false;
}

type Login = Pick<Target, 'user' | 'database'>;

/** Sessions that sleep on a lock where a new one of ours would: our own, and those of our role that got no further than we must. */
export function suspectsAmong(processes: ProcessStat[], { user, database }: Login): ProcessStat[] {
  return processes.filter((stat) => {
    const title = parseTitle(readTitle(stat));
    if (title?.database !== database || title.activity.startsWith('idle') || !sleepsOnLock(stat))
      return false;
    return (
      (title.user === user && /^(authentication|startup|SET|SHOW)$/.test(title.activity)) || isMonitor(stat)
    );
  });
}

/** How often each had slept when it was proved stuck, so that a watch does not wait again at every look. */
let proved = new Map<number, number>();

/** The pids of the suspects that stay on their lock. It returns as soon as all have gone on. */
export async function stuckAmong(suspects: ProcessStat[]): Promise<number[]> {
  let sleepers = suspects.map((stat) => ({ pid: stat.pid, ...processFacts(stat) }));
  const deadline = performance.now() + STUCK_MILLIS;
  while (sleepers.some(({ pid, sleeps }) => proved.get(pid) !== sleeps) && performance.now() < deadline) {
    await sleep(POLL_MILLIS);
    sleepers = sleepers.filter(({ pid, sleeps, cpuMillis }) => {
      const stat = readStat(pid);
      if (!stat || (stat.state !== 'R' && !sleepsOnLock(stat))) return false;
      return (
        processFacts(stat).sleeps - sleeps <= SIGNALS.wakes && stat.cpuMillis - cpuMillis <= SIGNALS.cpuMillis
      );
    });
  }
  proved = new Map(sleepers.map(({ pid, sleeps }) => [pid, sleeps]));
  return [...proved.keys()];
}
