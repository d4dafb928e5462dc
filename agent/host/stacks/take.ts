import { statSync } from 'node:fs';
import { remember } from '../../collections.js';
import { messageOf } from '../../errors.js';
import { listHolds } from '../../holds/list.js';
import { isStopped } from '../../observation/types.js';
import { readFunctions } from '../binary/debug-info.js';
import type { ElfSymbol } from '../binary/elf.js';
import { symbolAdvice } from '../binary/symbol-advice.js';
import { isSafeToRead, machineId, orNothing, readProc, readProcLink, readStat } from '../proc/process.js';
import { runEuStack } from './eu-stack.js';
import type { Stack, StackRequest } from './stack-schema.js';

export const HOST_BUDGET_MILLIS = 20_000;

/** One stack for each process asked for. They are taken in turn, so that at most one process is paused. */
export async function takeStacks(request: StackRequest, signal?: AbortSignal): Promise<Stack[]> {
  const deadline = performance.now() + HOST_BUDGET_MILLIS;
  const functions = new Map<number, ElfSymbol[]>();
  const stacks: Stack[] = [];
  for (const wanted of request) {
    const isLate = signal?.aborted || performance.now() > deadline;
    const refusal = isLate ? `the host's ${HOST_BUDGET_MILLIS / 1000} s were used up` : whyNotToPause(wanted);
    stacks.push(
      refusal
        ? { refusal }
        : await namedStack(wanted, functions).catch((error: unknown) => ({ refusal: messageOf(error) })),
    );
  }
  return stacks;
}

/** Asked at the last moment, as the look that chose the process may be old. */
function whyNotToPause({ machine, postmaster, pid }: StackRequest[number]): string | undefined {
  const stat = readStat(pid);
  if (machine !== machineId() || stat?.parent !== postmaster || stat.state === 'Z') return 'it has ended';
  if (listHolds().some((hold) => hold.pid === pid)) return 'waitgraph hold keeps it';
  if (/^TracerPid:\s*[1-9]/m.test(readProc(`${pid}/status`) ?? '')) return 'a debugger is attached to it';
  if (isStopped(stat)) return 'it is stopped';
  if (!isSafeToRead(stat)) return 'it is in uninterruptible I/O';
  return seesOtherFiles(pid) ? 'it runs in a container; start an agent inside that' : undefined;
}

/** eu-stack opens a program by its path, and would take its names from whatever we have there. */
function seesOtherFiles(pid: number): boolean {
  const path = readProcLink(`${pid}/exe`);
  if (path === undefined || path.endsWith(' (deleted)')) return false;
  const [running, ours] = [`/proc/${pid}/exe`, path].map((file) => orNothing(() => statSync(file)));
  return running !== undefined && (running.ino !== ours?.ino || running.dev !== ours.dev);
}

/** eu-stack does not look for a debug file in every place that we do. */
async function namedStack(
  { pid, postmaster }: StackRequest[number],
  functions: Map<number, ElfSymbol[]>,
): Promise<Stack> {
  const program = readProcLink(`${pid}/exe`) ?? '';
  const stack = await runEuStack(pid, program);
  const unnamed = 'frames' in stack ? stack.frames.filter(({ name, isOwn }) => isOwn && !name) : [];
  if (unnamed.length === 0) return stack;
  const known = remember(
    functions,
    postmaster,
    () =>
      orNothing(() => readFunctions(`/proc/${postmaster}/exe`, program.replace(/ \(deleted\)$/, ''))) ?? [],
  );
  if (known.length === 0) return { ...stack, symbolAdvice: symbolAdvice(postmaster) };
  for (const frame of unnamed) {
    const at = frame.offset ?? -1;
    frame.name = known.find(([, start, size]) => start <= at && at < start + size)?.[0] ?? null;
  }
  return stack;
}
