import { remember } from '../../../collections.js';
import { driverOf } from '../family/drivers.js';
import { messageOf } from '../../../errors.js';
import type { DebugInfo } from '../../../host/binary/debug-info.js';
import { Inspector, MissingDebugInfo } from '../../../host/binary/program.js';
import { symbolAdvice } from '../../../host/binary/symbol-advice.js';
import { isTornOrGone, lacksPtrace, PTRACE_FIX, TornRead } from '../../../host/proc/memory.js';
import { isSafeToRead } from '../../../host/proc/process.js';
import { LIVE_PROCESSES, type ProcessSource } from '../../../host/process-source.js';
import { MAX_RUNNING_PLAN_DEPTH, MAX_RUNNING_PLAN_NODES } from '../../../observation/limits.js';
import type { PlanReading, UnreadPlan } from '../../../observation/types.js';
import type { PlanRequest } from './request-schema.js';
import { findExecution, statementStart } from './statement.js';
import { PlanNotStarted, PlanTooLarge, readTree, type PlanDialect } from './tree.js';

const ATTEMPTS = 3;
/** Far below the time between two statements, and above the rounding of a time in milliseconds. */
const SAME_START_MILLIS = 0.003;

const unread = (reason: string, fix: string | null = null): UnreadPlan => ({ unread: reason, fix });
const ENDED = unread('the statement has ended');

const NOT_STARTED = unread('the statement is still being planned, or is of a kind that has no plan');

const binaries = new Map<PlanDialect, Map<string, DebugInfo>>();

/** Reads the plan of a backend on this host. It stops nothing, and never throws. */
export async function readRunningPlan(
  request: PlanRequest,
  source: ProcessSource = LIVE_PROCESSES,
): Promise<PlanReading> {
  const { engine, postmaster, pid, startedAt } = request;
  const dialect = await driverOf(engine).host?.plans?.();
  if (!dialect) return unread('this engine has no plans');
  const stat = source.readStat(pid);
  if (stat?.parent !== postmaster) return ENDED;
  if (!isSafeToRead(stat)) return unread('the process is in uninterruptible I/O', 'try again');
  try {
    return source.withMemory(pid, (memory) => {
      const cache = remember(binaries, dialect, () => new Map<string, DebugInfo>());
      const program = source.loadProgram(pid, [], dialect.wanted, cache);
      if (!('PlannedStmt' in program.structs)) {
        // Symbols may be installed before the next try.
        cache.clear();
        throw new MissingDebugInfo('DWARF types');
      }
      return readSteadily(new Inspector(memory, program), dialect, startedAt);
    });
  } catch (error) {
    return isTornOrGone(error) ? ENDED : obstacleOf(error, pid);
  }
}

/** The process runs on, so a plan counts only if two reads agree and the statement outlasts both. */
function readSteadily(inspector: Inspector, dialect: PlanDialect, startedAt: number): PlanReading {
  const isRunning = (): boolean => Math.abs(statementStart(inspector) - startedAt) < SAME_START_MILLIS;
  const readOnce = (): PlanReading | undefined => {
    try {
      const execution = findExecution(inspector);
      if (!execution) return NOT_STARTED;
      const plan = readTree(inspector, dialect, execution);
      return findExecution(inspector)?.state.address === execution.state.address ? plan : undefined;
    } catch (error) {
      if (error instanceof PlanTooLarge)
        return unread(`it has more than ${MAX_RUNNING_PLAN_NODES} nodes or ${MAX_RUNNING_PLAN_DEPTH} levels`);
      if (error instanceof PlanNotStarted) return NOT_STARTED;
      if (error instanceof TornRead) return undefined;
      throw error;
    }
  };
  for (let attempt = 0; attempt < ATTEMPTS && isRunning(); attempt++) {
    const first = readOnce();
    if (first && JSON.stringify(first) === JSON.stringify(readOnce()) && isRunning()) return first;
  }
  return isRunning() ? unread('it kept changing while it was read', 'try again') : ENDED;
}

function obstacleOf(error: unknown, pid: number): UnreadPlan {
  if (lacksPtrace(error)) return unread('there is no permission to read process memory', PTRACE_FIX);
  if (!(error instanceof MissingDebugInfo)) return unread(messageOf(error));
  return unread(
    `the postgres binary lacks debug symbols (${error.message})`,
    `${symbolAdvice(pid)}; the server needs no restart`,
  );
}
