import { statSync } from 'node:fs';
import { basename } from 'node:path';
import { remember } from '../collections.js';
import { coordinatesSessions } from '../engines/postgresql/family/drivers.js';
import { codeOf, InputError } from '../errors.js';
import { withElf, type ElfFile } from '../host/binary/elf.js';
import { withMemory } from '../host/proc/memory.js';
import { findLocalServer } from '../host/proc/postmaster.js';
import {
  allProcesses,
  isSafeToRead,
  isServerProcess,
  mappedFiles,
  orNothing,
  readProc,
  readStat,
  type MappedFile,
} from '../host/proc/process.js';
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

/** The executable of a process, or one of its libraries. */
export const mappingOf = (pid: number, library?: string): MappedFile | undefined =>
  mappedFiles(pid).find((file) =>
    library ? basename(file.installedAt).startsWith(library) : file.isExecutable,
  );

interface Located {
  hosts: Host[];
  /** The instances that were asked for: those on this host, and the others. */
  servers: string[];
  elsewhere: string[];
}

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
  if ('instances' in subject && located.servers.length === 0)
    throw new Error(
      `the processes of ${located.elsewhere[0]} are not visible here; run waitgraph on its host, as root`,
    );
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
  const servers = allProcesses().filter(isServerProcess);
  const pids = new Set(servers.map(({ pid }) => pid));
  const symbols = new Map<string, { postmaster: number; time: number }>();
  const postmasters = new Map<number, number>();
  for (const { pid } of servers.filter((stat) => !pids.has(stat.parent) && isSafeToRead(stat))) {
    const mapping = mappingOf(pid);
    if (!mapping) continue;
    const { path, identity, start } = mapping;
    // It may be another user's, another program of a like name, or gone.
    orNothing(() =>
      withMemory(pid, (memory) => {
        const { postmaster, time } = remember(symbols, identity, () => withElf(path, offsetsIn));
        if (memory.int32(start + postmaster) === innermostPid(pid))
          postmasters.set(pid, memory.pointer(start + time) + POSTGRES_EPOCH_MICROS);
      }),
    );
  }
  return postmasters;
}

function offsetsIn(elf: ElfFile): { postmaster: number; time: number } {
  const { PostmasterPid = NaN, PgStartTime = NaN } = elf.variables(['PostmasterPid', 'PgStartTime']);
  return { postmaster: PostmasterPid - elf.linkedAt, time: PgStartTime - elf.linkedAt };
}
