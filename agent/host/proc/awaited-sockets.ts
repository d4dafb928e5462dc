import type { Connection } from '../../observation/types.js';
import { lacksPtrace, withMemory } from './memory.js';
import { openFiles, readProc, readProcLink } from './process.js';
import { epollSet, readSleep, type Sleep } from './syscall.js';

/** Socket links, and whether the process sleeps on each. Undefined if its descriptors may not be read. */
export type AwaitedSockets = Map<string, Connection['awaited']> | undefined;

const isSocket = (link: string): boolean => link.startsWith('socket:');
const descriptorsOf = ({ readable, writable }: Sleep): number[] => [...readable, ...writable];

export const marked = (
  links: Iterable<string>,
  awaited: Connection['awaited'],
): NonNullable<AwaitedSockets> => new Map([...links].filter(isSocket).map((link) => [link, awaited]));

export function awaitedSockets(pid: number): AwaitedSockets {
  try {
    const descriptors = descriptorsOf(withMemory(pid, readSleep));
    return marked(
      descriptors.map((fd) => readProcLink(`${pid}/fd/${fd}`) ?? ''),
      'yes',
    );
  } catch (error) {
    return lacksPtrace(error) ? awaitedSocketsWithoutPtrace(pid) : new Map();
  }
}

/** Under Yama the server's user may list a backend's descriptors, but not read its system call. */
export function awaitedSocketsWithoutPtrace(pid: number): AwaitedSockets {
  const files = openFiles(pid);
  if (![...files.values()].some(Boolean)) return undefined;
  const sleepsIn = readProc(`${pid}/wchan`) ?? '';
  if (!/ep_?poll/.test(sleepsIn)) return marked(sleepsIn.includes('poll') ? files.values() : [], 'perhaps');
  // PostgreSQL keeps an outgoing socket in an epoll set only while it waits on it.
  const sets = [...files].filter(([, link]) => link === 'anon_inode:[eventpoll]');
  return marked(
    sets.flatMap(([fd]) => descriptorsOf(epollSet(pid, fd))).map((fd) => files.get(fd) ?? ''),
    'yes',
  );
}
