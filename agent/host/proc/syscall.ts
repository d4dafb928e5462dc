import { readFileSync } from 'node:fs';
import { groupsOfEach } from '../../patterns.js';
import { bounded, type ProcessMemory } from './memory.js';
import { readProc } from './process.js';

/** The descriptors that a process sleeps on. */
export interface Sleep {
  readable: number[];
  writable: number[];
}

type Polled = { fd: number; events: number };
type Call = 'read' | 'write' | 'poll' | 'select' | 'epoll' | 'restart';

// Each kind lists its variants: recvfrom, sendto, ppoll, pselect6, epoll_pwait.
const CALLS: Record<string, Record<number, Call>> = {
  x64: {
    0: 'read',
    45: 'read',
    1: 'write',
    44: 'write',
    7: 'poll',
    271: 'poll',
    23: 'select',
    270: 'select',
    232: 'epoll',
    281: 'epoll',
    219: 'restart',
  },
  arm64: { 63: 'read', 207: 'read', 64: 'write', 206: 'write', 73: 'poll', 72: 'select', 22: 'epoll' },
};
const MAX_DESCRIPTORS = 1 << 20;
/** FUTEX_WAIT and FUTEX_WAIT_BITSET, with the flags for private and real-time waits. */
const FUTEX_WAITS = [0, 9].flatMap((wait) => [0, 128, 256, 384].map((flags) => wait | flags));
const POLLFD_BYTES = 8;
const POLLIN = 1;
const POLLOUT = 4;

type BlockingCall = 'read' | 'write' | 'open' | 'exit';

/** Calls that sleep on one thing, and which argument names it: read, readv, write, writev, open, openat, wait4, waitid. */
const BLOCKING_CALLS: Record<string, Record<number, [BlockingCall, number]>> = {
  x64: {
    0: ['read', 0],
    19: ['read', 0],
    1: ['write', 0],
    20: ['write', 0],
    2: ['open', 0],
    257: ['open', 1],
    61: ['exit', 0],
    247: ['exit', 0],
  },
  arm64: {
    63: ['read', 0],
    65: ['read', 0],
    64: ['write', 0],
    66: ['write', 0],
    56: ['open', 1],
    260: ['exit', 0],
    95: ['exit', 0],
  },
};

/** Throws EACCES or EPERM without ptrace permission. */
export function readBlockingCall(pid: number): { call: BlockingCall; argument: number } | undefined {
  const [number, ...values] = readFileSync(`/proc/${pid}/syscall`, 'utf8').split(' ');
  const found = BLOCKING_CALLS[process.arch]?.[Number(number)];
  return found && { call: found[0], argument: Number(values[found[1]]) };
}

export function readSleep(memory: ProcessMemory): Sleep {
  return decodeSleep(memory, process.arch, (file) => readProc(`${memory.pid}/${file}`));
}

export function decodeSleep(
  memory: ProcessMemory,
  architecture: string,
  read: (file: 'syscall' | 'wchan') => string | undefined,
): Sleep {
  const [number, ...values] = (read('syscall') ?? 'running').split(' ');
  const [first = 0, second = 0, third = 0] = values.map(Number);
  const call = CALLS[architecture]?.[Number(number)];
  switch (call === 'restart' && restartsPoll(second, () => read('wchan')) ? 'poll' : call) {
    case 'read':
      return { readable: [first], writable: [] };
    case 'write':
      return { readable: [], writable: [first] };
    case 'select':
      return {
        readable: descriptorSet(memory, second, first),
        writable: descriptorSet(memory, third, first),
      };
    case 'poll':
      return byEvents(pollEntries(memory, first, second));
    case 'epoll':
      return epollSet(memory.pid, first);
    default:
      return { readable: [], writable: [] };
  }
}

/**
 * After a stop or a debugger's visit, `poll`, `nanosleep`, `clock_nanosleep` and `futex` go on as `restart_syscall`,
 * with their arguments still in the registers. The second is a count for `poll`, and for the others 0, a pointer or
 * an operation. Every other call keeps its number, as does `ppoll`, which is all that aarch64 has.
 */
function restartsPoll(second: number, sleepsIn: () => string | undefined): boolean {
  return FUTEX_WAITS.includes(second) ? (sleepsIn() ?? '').includes('poll') : second <= MAX_DESCRIPTORS;
}

export function epollSet(pid: number, descriptor: number): Sleep {
  const entries = groupsOfEach(
    2,
    /^tfd:\s*(\d+) events:\s*(\w+)/gm,
    readProc(`${pid}/fdinfo/${descriptor}`) ?? '',
  );
  return byEvents([...entries].map(([fd, events]) => ({ fd: Number(fd), events: parseInt(events, 16) })));
}

function byEvents(entries: Polled[]): Sleep {
  const having = (event: number): number[] =>
    entries.filter(({ events }) => events & event).map(({ fd }) => fd);
  return { readable: having(POLLIN), writable: having(POLLOUT) };
}

function pollEntries(memory: ProcessMemory, address: number, count: number): Polled[] {
  if (count === 0) return [];
  const bytes = memory.bytes(address, bounded(count, MAX_DESCRIPTORS) * POLLFD_BYTES);
  return Array.from({ length: count }, (_, index) => ({
    fd: bytes.readInt32LE(index * POLLFD_BYTES),
    events: bytes.readInt16LE(index * POLLFD_BYTES + 4),
  }));
}

function descriptorSet(memory: ProcessMemory, address: number, count: number): number[] {
  if (address === 0 || count === 0) return [];
  const bits = memory.bytes(address, Math.ceil(bounded(count, MAX_DESCRIPTORS) / 8));
  return Array.from({ length: count }, (_, fd) => fd).filter(
    (fd) => bits.readUInt8(fd >> 3) & (1 << (fd & 7)),
  );
}
