import {
  allProcesses,
  orNothing,
  readProc,
  readProcLink,
  readStat,
  type ProcessStat,
} from '../host/proc/process.js';

/** The kernel gives this number to the namespace whose pids probes see. */
const INITIAL_PID_NAMESPACE = 'pid:[4026531836]';

export const seesKernelPids = (): boolean => readProcLink('self/ns/pid') === INITIAL_PID_NAMESPACE;

/** A process, told from a later one with its pid. */
export interface Identity {
  pid: number;
  started: number;
}

export function identify(pid: number): Identity | undefined {
  const stat = readStat(pid);
  return stat && { pid, started: stat.startedAfterBootMillis };
}

/** Undefined once it has ended. */
export function statOf({ pid, started }: Identity): ProcessStat | undefined {
  const stat = readStat(pid);
  return stat?.startedAfterBootMillis === started && !/[ZX]/.test(stat.state) ? stat : undefined;
}

/** Says whether that very process was still there. */
export const signalProcess = (identity: Identity, signal: NodeJS.Signals): boolean =>
  statOf(identity) !== undefined && orNothing(() => process.kill(identity.pid, signal)) === true;

/** The pid that a process knows itself by, which differs from ours if it runs in a container. */
export function innermostPid(pid: number): number {
  return Number(/^NSpid:.*\s(\d+)$/m.exec(readProc(`${pid}/status`) ?? '')?.[1] ?? pid);
}

/** By a scan of all processes, which needs no list of children from the kernel. */
export const scanChildren = (pid: number): ProcessStat[] =>
  allProcesses().filter(({ parent }) => parent === pid);

/** Finds a postmaster's child by the pid that the server calls it. */
export function childKnownAs(postmaster: number, serverPid: number): ProcessStat | undefined {
  if (innermostPid(postmaster) !== postmaster)
    return scanChildren(postmaster).find(({ pid }) => innermostPid(pid) === serverPid);
  const stat = readStat(serverPid);
  return stat?.parent === postmaster ? stat : undefined;
}
