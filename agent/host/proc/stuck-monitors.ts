import { setTimeout as sleep } from 'node:timers/promises';
import type { Target } from '../../engines/postgresql/connect/target.js';
import { OWN_APPLICATION } from '../../observation/types.js';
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
const SIGNALS = { wakes: 3, cpuMillis: 20 };

/**
 * No timeout ends a sleep on a semaphore or a mutex, and neither does the client's leaving. Undefined where the kernel
 * names no function, as for a moment after each signal.
 */
function sleepsOnLock({ pid }: ProcessStat): boolean | undefined {
  const sleepsIn = kernelFunctionOf(pid);
  return sleepsIn === undefined ? undefined : /futex|semtimedop/.test(sleepsIn);
}

/** It is exported, so a stripped binary has it. */
const NAME = { variables: ['application_name'], structs: [], constants: [] };
const binaries = new Map<string, DebugInfo>();

/** False without ptrace permission. */
function isMonitor({ pid, parent }: ProcessStat): boolean {
  const wanted = Buffer.from(`${OWN_APPLICATION}\0`);
  const name = orNothing(() =>
    withMemory(pid, (memory) => {
      const { pointer } = new Inspector(memory, loadProgram(parent, [], NAME, binaries));
      return memory.bytes(pointer('application_name'), wanted.length);
    }),
  );
  return name?.equals(wanted) ?? false;
}

type Login = Pick<Target, 'user' | 'database'>;

/** Sessions that may sleep on a lock where a new one of ours would: those of our role that got no further than we must, and our own. */
export function suspectsAmong(processes: ProcessStat[], { user, database }: Login): ProcessStat[] {
  return processes.filter((stat) => {
    const title = parseTitle(readTitle(stat));
    if (title?.database !== database || title.activity.startsWith('idle') || sleepsOnLock(stat) === false)
      return false;
    if (title.user === user && /^(authentication|startup|SET|SHOW)$/.test(title.activity)) return true;
    return stat.state === 'S' && isMonitor(stat);
  });
}

/** How often each had slept when it was proved stuck, so that a watch does not wait again at every look. */
let proved = new Map<number, number>();

/** The pids of the suspects that stay on their lock. It returns as soon as all have gone on. */
export async function stuckAmong(suspects: ProcessStat[]): Promise<number[]> {
  let sleepers = suspects.map((stat) => ({ pid: stat.pid, ...processFacts(stat) }));
  const isProved = ({ pid, sleeps }: (typeof sleepers)[number]): boolean => proved.get(pid) === sleeps;
  const seenOnLock = new Set<number>();
  const deadline = performance.now() + STUCK_MILLIS;
  while (!sleepers.every(isProved) && performance.now() < deadline) {
    await sleep(POLL_MILLIS);
    sleepers = sleepers.filter(({ pid, sleeps, cpuMillis }) => {
      const stat = readStat(pid);
      if (!stat) return false;
      const isOnLock = sleepsOnLock(stat);
      if (isOnLock) seenOnLock.add(pid);
      const hasRun =
        processFacts(stat).sleeps - sleeps > SIGNALS.wakes || stat.cpuMillis - cpuMillis > SIGNALS.cpuMillis;
      return isOnLock !== false && !hasRun;
    });
  }
  const stuck = sleepers.filter((sleeper) => isProved(sleeper) || seenOnLock.has(sleeper.pid));
  proved = new Map(stuck.map(({ pid, sleeps }) => [pid, sleeps]));
  return [...proved.keys()];
}
