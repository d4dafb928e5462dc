/** Whether a server process that a session waits for gets on with its work. */
import type { Archiving } from '../../../../agent/observation/types.js';
import { neverWoke } from '../../../graph/lasting.js';
import type { Node, Process } from '../../../graph/node.js';
import { hasSameWaitEvent, type WaitGraph } from '../../../graph/wait-graph.js';
import { MEND_ARCHIVER } from '../background-work.js';

/** How long an archiver may take over a file: the first, and each that follows one which it has finished. */
export const ARCHIVE_FILE_MILLIS = { first: 5000, next: 20_000 };
/** A spread checkpoint writes a page every 100 ms. */
const CHECKPOINT_PAUSE_MILLIS = 300;

interface Stall {
  /** Null if it is not known when it began. Absent if it may be as old as the waiter's statement. */
  millis?: number | null;
  /** Tells it from a later stall. */
  mark?: string;
  inferred?: true;
  /** It tries again and again, so what it does at this instant says nothing. */
  isFailing?: true;
  explanation?: Node['explanation'];
}

/** `unknown`: SQL alone cannot tell. */
export type Progress = Stall | 'moving' | 'unknown';

const stalled = (state: string, advice: string): Pick<Stall, 'explanation'> => ({
  explanation: { state, advice },
});

const CHECK_CHECKPOINTER =
  "On the server's host, check whether the checkpointer is stopped or its storage hangs; never kill it, which restarts the server";

/** Any request but a backup's ends a checkpoint's pauses. */
const wantsHaste = (node: Process, event: RegExp): boolean =>
  event.test(node.backend.waitEvent?.name ?? '') &&
  hasSameWaitEvent(node) &&
  /^\s*(checkpoint|(create|drop|alter)\s+database)\b/i.test(node.backend.query ?? '');

/** For a checkpointer that is not stopped, and that has no wait of its own. */
export function checkpointProgress(graph: WaitGraph, checkpointer: Process): Progress {
  const { backend, event, instance } = checkpointer;
  const { process, waitEvent } = backend;
  const { stillSince, stillMillis = 0, maySkipPages, timeoutMillis } = instance.checkpoint ?? {};
  const still = { millis: null, mark: `${stillSince}`, ...stalled('shows no progress', CHECK_CHECKPOINTER) };
  if (!hasSameWaitEvent(checkpointer) || graph.usedProcessor(checkpointer)) return 'moving';
  // It polls for the commits that it must outwait, and so wakes without getting on.
  if (waitEvent?.name.startsWith('CheckpointDelay') || stillMillis >= (timeoutMillis ?? Infinity))
    return still;
  if (process) return neverWoke(checkpointer) ? { ...still, mark: `${process.sleeps}` } : 'moving';
  // A request wakes it at once.
  if (event === 'idle')
    return { inferred: true, ...stalled('has not taken up the request', CHECK_CHECKPOINTER) };
  if (stillMillis < CHECKPOINT_PAUSE_MILLIS) return 'moving';

  // Only a checkpoint that pauses keeps its count up to date. Before PostgreSQL 14 a pause has no event.
  const someWantHaste = (event: RegExp): boolean =>
    graph.processesOf(instance).some((node) => wantsHaste(node, event));
  const shouldHaveMoved = waitEvent
    ? waitEvent.name === 'CheckpointWriteDelay' && (!maySkipPages || someWantHaste(/^CheckpointStart$/))
    : instance.engine!.versionNumber < 140000 && !maySkipPages && !someWantHaste(/^Checkpoint/);
  return shouldHaveMoved ? { ...still, inferred: true } : 'unknown';
}

/** A backup is as old as its checkpoint and its copying, so the stall is timed by the file that the archiver is on. */
export function archiveProgress(
  waiter: Process,
  { archivedAt, pendingSince, failure }: Archiving,
): Stall | 'moving' {
  const pending = pendingSince ?? waiter.backend.queryStartedAt ?? 0;
  const since = Math.max(archivedAt ?? 0, pending);
  const millis = Math.max(0, waiter.instance.clock - since);
  const mark = `${archivedAt}`;
  if (failure && failure.at >= since) {
    return { millis, mark, isFailing: true, ...stalled(`fails to archive ${failure.file}`, MEND_ARCHIVER) };
  }
  // A file's time is rounded down to the second.
  const isDraining = archivedAt !== null && archivedAt >= pending + 1000;
  if (millis < ARCHIVE_FILE_MILLIS[isDraining ? 'next' : 'first']) return 'moving';
  const advice =
    "Find out why the archiver does not finish its file; the server's log has its command's output";
  return { millis, mark, ...stalled('has not finished its file', advice) };
}
