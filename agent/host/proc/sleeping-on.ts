import { posix } from 'node:path';
import { lacksPtrace, withMemory } from './memory.js';
import { openFiles, orNothing, readProc, readProcLink } from './process.js';
import { readBlockingCall } from './syscall.js';

/** What a process sleeps in, where that takes another process to end. */
type PipeSleep =
  /** A pipe's link is `pipe:[1234]`, and a FIFO's is its path. */
  { call: 'read' | 'write'; links: string[] } | { call: 'open'; path: string | undefined } | { call: 'exit' };

/** Lower descriptors of a server's process lead to its log. */
export const FIRST_OWN_DESCRIPTOR = 3;
const MAX_PATH_BYTES = 4096;
const [O_WRONLY, O_RDONLY, O_ACCMODE] = [1, 0, 3];

export const isAnonymous = (link: string): boolean => link.startsWith('pipe:');

/** Whether this descriptor of a process is open for that. */
export function isOpenFor(call: 'read' | 'write', pid: number, fd: number): boolean {
  const flags = /^flags:\s*(\d+)/m.exec(readProc(`${pid}/fdinfo/${fd}`) ?? '')?.[1];
  return flags !== undefined && (parseInt(flags, 8) & O_ACCMODE) !== (call === 'read' ? O_WRONLY : O_RDONLY);
}

/** The kernel function tells a FIFO from a file. `stat` would too, but it hangs with the file's storage. */
export function pipeSleepOf(pid: number, firstDescriptor: number): PipeSleep | undefined {
  const sleepsIn = readProc(`${pid}/wchan`) ?? '';
  const isInPipe = /pipe|fifo|wait_for_partner/.test(sleepsIn);
  if (sleepsIn === 'do_wait') return { call: 'exit' };
  // Some kernels name no function.
  if (!isInPipe && sleepsIn !== '0') return undefined;
  try {
    const blocked = readBlockingCall(pid);
    if (!blocked) return undefined;
    const { call, argument } = blocked;
    if (call === 'exit') return { call };
    if (call === 'open') return isInPipe ? { call, path: orNothing(() => pathAt(pid, argument)) } : undefined;
    const link = argument >= firstDescriptor && readProcLink(`${pid}/fd/${argument}`);
    return link && (isInPipe || isAnonymous(link)) ? { call, links: [link] } : undefined;
  } catch (error) {
    return lacksPtrace(error) ? pipeSleepWithoutPtrace(pid, firstDescriptor, sleepsIn) : undefined;
  }
}

/** Under Yama the descriptor is not known, so every pipe that the server did not hand down may be the one. */
export function pipeSleepWithoutPtrace(
  pid: number,
  firstDescriptor: number,
  sleepsIn: string,
): PipeSleep | undefined {
  if (/fifo_open|wait_for_partner/.test(sleepsIn)) return { call: 'open', path: undefined };
  const call = /pipe_(read|write)/.exec(sleepsIn)?.[1] as 'read' | 'write' | undefined;
  if (!call) return undefined;
  const links = [...openFiles(pid)].flatMap(([fd, link]) =>
    fd >= firstDescriptor && isAnonymous(link) && isOpenFor(call, pid, fd) ? link : [],
  );
  return { call, links };
}

function pathAt(pid: number, address: number): string | undefined {
  const path = withMemory(pid, (memory) => memory.string(address, MAX_PATH_BYTES)).toString();
  const directory = path.startsWith('/') ? '/' : readProcLink(`${pid}/cwd`);
  return (path && directory && posix.resolve(directory, path)) || undefined;
}
