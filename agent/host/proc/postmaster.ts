import { lookup } from 'node:dns/promises';
import { statSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import type { Endpoint } from '../../connect/endpoint-schema.js';
import { isLoopback, isSocket } from '../../connect/endpoint.js';
import { socketPath } from '../../engines/postgresql/connect/target.js';
import { within } from '../../errors.js';
import type { OwnBackend } from '../inspection-schema.js';
import {
  ageMillis,
  allProcesses,
  isServerProcess,
  openFiles,
  orNothing,
  readProc,
  readStat,
  readTitle,
  type ProcessStat,
} from './process.js';
import { tcpSockets, unixSockets } from './sockets.js';

const AGE_TOLERANCE_MILLIS = 2000;
const DNS_TIMEOUT_MILLIS = 500;

const SCAN_LIFETIME_MILLIS = 200;

/** A cluster's segments are all looked for at once, and share one scan of /proc. */
function shared<T>(scan: () => T): () => T {
  let last: { value: T; at: number } | undefined;
  return () => {
    if (!last || performance.now() - last.at > SCAN_LIFETIME_MILLIS)
      last = { value: scan(), at: performance.now() };
    return last.value;
  };
}

export const serverProcesses = shared(() => allProcesses().filter(isServerProcess));
const listeningSockets = shared(() => tcpSockets('self').filter((socket) => socket.listening));

interface LocalServer {
  postmaster: ProcessStat;
  children: ProcessStat[];
}

/**
 * The postmaster of our own backend, if the pid that the server reported means the same process here.
 * Ages are compared rather than start times, so that the two clocks need not agree. Like hosts can have
 * backends of one pid and age, so the title must show our connection's port too.
 */
export function postmasterOf(backend: OwnBackend): number | undefined {
  const { pid, clientPort } = backend;
  const stat = readStat(pid);
  const title = stat ? readTitle(stat) : '';
  const client = clientPort === -1 ? '[local]' : `(${clientPort})`;
  if (!stat || !title.startsWith('postgres') || !title.includes(client) || inOtherPidNamespace(pid))
    return undefined;
  return Math.abs(ageMillis(stat) - backend.ageMillis) <= AGE_TOLERANCE_MILLIS ? stat.parent : undefined;
}

function inOtherPidNamespace(pid: number): boolean {
  return /^NSpid:\s*\d+\t\d/m.test(readProc(`${pid}/status`) ?? '');
}

/** Finds a server without connecting to it, as the owner of the listening socket. */
export async function findLocalServer(endpoint: Endpoint): Promise<LocalServer | undefined> {
  const links = new Set(isSocket(endpoint) ? unixListeners(endpoint) : await tcpListeners(endpoint));
  if (links.size === 0) return undefined;
  const processes = serverProcesses();
  const pids = new Set(processes.map((stat) => stat.pid));
  const postmaster = processes.find(
    (stat) => !pids.has(stat.parent) && [...openFiles(stat.pid).values()].some((link) => links.has(link)),
  );
  if (!postmaster || inOtherPidNamespace(postmaster.pid)) return undefined;
  return { postmaster, children: childrenOfPostmaster(postmaster.pid) };
}

export const childrenOfPostmaster = (pid: number): ProcessStat[] =>
  serverProcesses().filter(({ parent }) => parent === pid);

function unixListeners({ address, port }: Endpoint): string[] {
  // By inode, since /var/run and /run are one directory.
  const identify = (path: string): string | undefined => {
    const stat = orNothing(() => statSync(path));
    return stat && `${stat.dev}:${stat.ino}`;
  };
  const wanted = identify(socketPath(address, port));
  return [...(wanted ? unixSockets('self') : [])]
    .filter(([, path]) => path.endsWith(`.${port}`) && identify(path) === wanted)
    .map(([link]) => link);
}

async function tcpListeners({ address, port }: Endpoint): Promise<string[]> {
  const listeners = listeningSockets().filter((socket) => socket.localPort === port);
  if (listeners.length === 0) return [];
  const resolved = await within(DNS_TIMEOUT_MILLIS, lookup(address, { all: true }), 'no address').catch(
    () => [],
  );
  const own = Object.values(networkInterfaces()).flatMap((list = []) => list.map((entry) => entry.address));
  const local = resolved.map((entry) => entry.address).filter((ip) => isLoopback(ip) || own.includes(ip));
  const accepted = local.length > 0 ? [...local, '0.0.0.0', '::'] : [];
  return listeners.filter((socket) => accepted.includes(socket.localAddress())).map((socket) => socket.link);
}
