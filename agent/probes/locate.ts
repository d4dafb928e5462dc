import { statSync } from 'node:fs';
import { basename } from 'node:path';
import { remember } from '../collections.js';
import { coordinatesSessions } from '../engines/drivers.js';
import { codeOf, InputError } from '../errors.js';
import { ElfFile } from '../host/binary/elf.js';
import { ProcessMemory } from '../host/proc/memory.js';
import { findLocalServer } from '../host/proc/postmaster.js';
import { allProcesses, isSafeToRead, readProc, readProcLink, readStat } from '../host/proc/process.js';
import { innermostPid } from './processes.js';
import type { Subject, WantedInstance } from './request.js';

/** Timestamps count from 2000. */
export const POSTGRES_EPOCH_MICROS = 946_684_800_000_000;
/** Before PostgreSQL 14 the time that SQL gives has been through a double. */
export const ROUNDING_MICROS = 1;

/** A postmaster whose children are probed, or a bare process. */
export interface Host {
  pid: number;
  server: string | null;
  segment: number | null;
  /** Of a postmaster, in epoch microseconds. */
  startedAt: number | null;
  /** Greenplum's executors take their coordinator's start time for their own. */
  coordinatorStartedAt?: number;
  onlyForSessions?: boolean;
}

export interface Mapping {
  /** Leads to the file that is running, even in a container or after an upgrade has replaced it. */
  path: string;
  installedAt: string;
  /** Equal for one file. */
  identity: string;
  /** Where its start is mapped. */
  start: number;
}

/** The executable of a process, or one of its libraries. */
export function mappingOf(pid: number, library?: string): Mapping | undefined {
  const executable = readProcLink(`${pid}/exe`);
  for (const [, start, end, identity, file] of (readProc(`${pid}/maps`) ?? '').matchAll(
    /^0*(\w+)-0*(\w+) \S+ 0+ (\S+ \d+) +(\/.*)$/gm,
  )) {
    const installedAt = file!.replace(/ \(deleted\)$/, '');
    if (library ? basename(installedAt).startsWith(library) : file === executable) {
      const path = library ? `/proc/${pid}/map_files/${start}-${end}` : `/proc/${pid}/exe`;
      return { path, installedAt, identity: identity!, start: parseInt(start!, 16) };
    }
  }
  return undefined;
}

export interface Located {
  hosts: Host[];
  /** The instances that were asked for: those on this host, and the others. */
  servers: string[];
  elsewhere: string[];
}

export const notVisible = (server: string): Error =>
  new Error(`the processes of ${server} are not visible here; run waitgraph on its host, as root`);

export async function search(subject: Subject): Promise<Located> {
  if ('process' in subject) return { hosts: [bareProcess(subject.process)], servers: [], elsewhere: [] };
  const postmasters = localPostmasters();
  const found = await Promise.all(subject.instances.map((wanted) => findAmong(postmasters, wanted)));
  const named = (isHere: boolean): string[] =>
    subject.instances
      .filter(({ onlyForSessions }, index) => !onlyForSessions && (found[index] !== undefined) === isHere)
      .map(({ server }) => server);
  const coordinatorStartedAt = Number(subject.instances.find(coordinatesSessions)?.startedAt) || undefined;
  return {
    hosts: found.flatMap((host) => (host ? { ...host, coordinatorStartedAt } : [])),
    servers: named(true),
    elsewhere: named(false),
  };
}

export async function locate(subject: Subject): Promise<Located> {
  const located = await search(subject);
  if ('instances' in subject && located.servers.length === 0) throw notVisible(located.elsewhere[0]!);
  return located;
}

function bareProcess(pid: number): Host {
  if (!readStat(pid)) throw new InputError(`there is no process ${pid}`);
  const owner = /^Tgid:\s*(\d+)/m.exec(readProc(`${pid}/status`) ?? '')?.[1];
  if (owner !== String(pid)) throw new InputError(`${pid} is a thread; name its process, ${owner}`);
  try {
    statSync(`/proc/${pid}/exe`);
  } catch (error) {
    throw new Error(
      codeOf(error) === 'ENOENT'
        ? `process ${pid} runs no program`
        : `process ${pid} belongs to another user; run waitgraph with sudo`,
    );
  }
  return { pid, server: null, segment: null, startedAt: null };
}

async function findAmong(
  postmasters: Map<number, number>,
  { server, segment, startedAt, endpoint, onlyForSessions }: WantedInstance,
): Promise<Host | undefined> {
  const pid =
    startedAt === null
      ? (await findLocalServer(endpoint))?.postmaster.pid
      : [...postmasters].find(([, time]) => Math.abs(time - Number(startedAt)) <= ROUNDING_MICROS)?.[0];
  if (pid === undefined || !postmasters.has(pid)) return undefined;
  return { pid, server, segment, startedAt: Number(startedAt ?? postmasters.get(pid)), onlyForSessions };
}

/** The start time of each postmaster whose memory we may read. A port proves nothing, as it may be a tunnel's. */
function localPostmasters(): Map<number, number> {
  const servers = allProcesses().filter((stat) => /^(postgres|postmaster)/.test(stat.command));
  const pids = new Set(servers.map(({ pid }) => pid));
  const symbols = new Map<string, { postmaster: number; time: number }>();
  const postmasters = new Map<number, number>();
  for (const { pid } of servers.filter((stat) => !pids.has(stat.parent) && isSafeToRead(stat))) {
    let memory: ProcessMemory | undefined;
    try {
      const { path, identity, start } = mappingOf(pid)!;
      const { postmaster, time } = remember(symbols, identity, () => offsetsIn(path));
      memory = new ProcessMemory(pid);
      if (memory.int32(start + postmaster) === innermostPid(pid))
        postmasters.set(pid, memory.pointer(start + time) + POSTGRES_EPOCH_MICROS);
    } catch {
      // It is another user's, another program of a like name, or gone.
    } finally {
      memory?.close();
    }
  }
  return postmasters;
}

function offsetsIn(path: string): { postmaster: number; time: number } {
  const elf = new ElfFile(path);
  try {
    const { PostmasterPid = NaN, PgStartTime = NaN } = elf.variables(['PostmasterPid', 'PgStartTime']);
    return { postmaster: PostmasterPid - elf.linkedAt, time: PgStartTime - elf.linkedAt };
  } finally {
    elf.close();
  }
}
