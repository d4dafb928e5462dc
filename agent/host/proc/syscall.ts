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
/** For each architecture, the numbers of each kind of system call. */
type CallTable<Kind extends string> = Record<string, Partial<Record<Kind, number[]>>>;

// Each kind lists its variants: recvfrom, sendto, ppoll, pselect6, epoll_pwait.
const CALLS: CallTable<'read' | 'write' | 'poll' | 'select' | 'epoll' | 'restart'> = {
  x64: {
    read: [0, 45],
    write: [1, 44],
    poll: [7, 271],
    select: [23, 270],
    epoll: [232, 281],
    restart: [219],
  },
  arm64: { read: [63, 207], write: [64, 206], poll: [73], select: [72], epoll: [22] },
};
const MAX_DESCRIPTORS = 1 << 20;
/** FUTEX_WAIT and FUTEX_WAIT_BITSET, with the flags for private and real-time waits. */
const FUTEX_WAITS = [0, 9].flatMap((wait) => [0, 128, 256, 384].map((flags) => wait | flags));
const POLLFD_BYTES = 8;
const POLLIN = 1;
const POLLOUT = 4;

type BlockingCall = 'read' | 'write' | 'open' | 'exit';

/** Calls that sleep on one thing: read, readv, write, writev, open, openat, wait4, waitid. */
const BLOCKING_CALLS: CallTable<BlockingCall | 'openat'> = {
  x64: { read: [0, 19], write: [1, 20], open: [2], openat: [257], exit: [61, 247] },
  arm64: { read: [63, 65], write: [64, 66], openat: [56], exit: [260, 95] },
};

function kindOf<Kind extends string>(number: number, calls: CallTable<Kind>[string] = {}): Kind | undefined {
  return (Object.keys(calls) as Kind[]).find((kind) => calls[kind]?.includes(number));
}

/** Throws EACCES or EPERM without ptrace permission. */
export function readBlockingCall(pid: number): { call: BlockingCall; argument: number } | undefined {
  const [number, first, second] = readFileSync(`/proc/${pid}/syscall`, 'utf8').split(' ');
  const call = kindOf(Number(number), BLOCKING_CALLS[process.arch]);
  // The first argument names what it sleeps on, except that openat has a directory there.
  if (call === 'openat') return { call: 'open', argument: Number(second) };
  return call && { call, argument: Number(first) };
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
  const call = kindOf(Number(number), CALLS[architecture]);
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
