import { readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { isUninterruptible, type ProcessFacts } from '../../observation/types.js';
import { groupsOf, groupsOfEach } from '../../patterns.js';

/** USER_HZ is 100 on every architecture that Linux runs PostgreSQL on. */
const TICK_MILLIS = 10;

export interface ProcessStat {
  pid: number;
  command: string;
  state: string;
  parent: number;
  group: number;
  threads: number;
  cpuMillis: number;
  startTicks: number;
  startedAfterBootMillis: number;
}

export interface MappedFile {
  /** Leads to the file that is running, even in a container or after an upgrade has replaced it. */
  path: string;
  installedAt: string;
  isExecutable: boolean;
  isReplaced: boolean;
  /** Equal for one file. */
  identity: string;
  /** Where its start is mapped. */
  start: number;
}

/** Processes end and permissions differ, so any read under /proc may give nothing. */
export function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

export const readProc = (path: string): string | undefined =>
  orNothing(() => readFileSync(`/proc/${path}`, 'utf8'));
export const readProcLink = (path: string): string | undefined =>
  orNothing(() => readlinkSync(`/proc/${path}`));

const numberedEntries = (path: string): number[] =>
  (orNothing(() => readdirSync(`/proc/${path}`)) ?? []).map(Number).filter(Number.isInteger);

export function readStat(pid: number): ProcessStat | undefined {
  const groups = groupsOf(3, /^\d+ \((.*)\) ((\S).*)$/s, readProc(`${pid}/stat`) ?? '');
  if (!groups) return undefined;
  const [command, rest, state] = groups;
  const fields = rest.split(' ');
  return {
    pid,
    command,
    state,
    parent: Number(fields[1]),
    group: Number(fields[2]),
    threads: Number(fields[17]),
    startTicks: Number(fields[19]),
    cpuMillis: (Number(fields[11]) + Number(fields[12])) * TICK_MILLIS,
    startedAfterBootMillis: Number(fields[19]) * TICK_MILLIS,
  };
}

export const ageMillis = (stat: ProcessStat): number =>
  parseFloat(readProc('uptime') ?? '') * 1000 - stat.startedAfterBootMillis;

let machine: string | undefined;

/** Equal for agents to whom a pid means the same process. */
export const machineId = (): string =>
  (machine ??= `${readProc('sys/kernel/random/boot_id')?.trim()} ${readProcLink('self/ns/pid')}`);

export const allProcesses = (): ProcessStat[] => numberedEntries('').flatMap((pid) => readStat(pid) ?? []);

export const isServerProcess = ({ command }: ProcessStat): boolean => /^(postgres|postmaster)/.test(command);

export const threadsOf = (pid: number): number[] => numberedEntries(`${pid}/task`);

export const childrenOf = (pid: number): number[] =>
  threadsOf(pid).flatMap((thread) =>
    (readProc(`${pid}/task/${thread}/children`)?.match(/\d+/g) ?? []).map(Number),
  );

export function processFacts(stat: ProcessStat): Pick<ProcessFacts, 'state' | 'cpuMillis' | 'sleeps'> {
  const { pid, state, cpuMillis } = stat;
  const sleeps = /^voluntary_ctxt_switches:\s*(\d+)/m.exec(readProc(`${pid}/status`) ?? '')?.[1];
  return { state, cpuMillis, sleeps: Number(sleeps ?? 0) };
}

/** Where a process sleeps. Some kernels name no function, and none does to another user. */
export function kernelFunctionOf(pid: number): string | undefined {
  const name = readProc(`${pid}/wchan`);
  return name && name !== '0' ? name : undefined;
}

/** A process in uninterruptible I/O may hold the lock on its address space, and a reader would wait for it. */
export const isSafeToRead = (stat: { state: string }): boolean => !isUninterruptible(stat);

export function readTitle(stat: ProcessStat): string {
  return isSafeToRead(stat) ? (readProc(`${stat.pid}/cmdline`) ?? '').replaceAll('\0', ' ').trim() : '';
}

/** What each open descriptor points to. */
export function openFiles(pid: number): Map<number, string> {
  return new Map(numberedEntries(`${pid}/fd`).map((fd) => [fd, readProcLink(`${pid}/fd/${fd}`) ?? '']));
}

export const openFileSize = (pid: number, fd: number): number =>
  orNothing(() => statSync(`/proc/${pid}/fd/${fd}`).size) ?? 0;

/** Of a file under a process's working directory. Null if there is none. */
export const fileSizeIn = (pid: number, path: string): number | null =>
  orNothing(() => statSync(`/proc/${pid}/cwd/${path}`, { throwIfNoEntry: false })?.size) ?? null;

/** The files whose start a process has mapped. */
export function mappedFiles(pid: number): MappedFile[] {
  const executable = readProcLink(`${pid}/exe`);
  const lines = groupsOfEach(
    4,
    /^0*(\w+)-0*(\w+) \S+ 0+ (\S+ \d+) +(\/.*)$/gm,
    readProc(`${pid}/maps`) ?? '',
  );
  return Array.from(lines, ([start, end, identity, file]) => ({
    path: file === executable ? `/proc/${pid}/exe` : `/proc/${pid}/map_files/${start}-${end}`,
    installedAt: file.replace(/ \(deleted\)$/, ''),
    isExecutable: file === executable,
    isReplaced: file.endsWith(' (deleted)'),
    identity,
    start: parseInt(start, 16),
  }));
}
