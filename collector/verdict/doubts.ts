import { largest } from '../../agent/collections.js';
import { isIdle } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import {
  contendedKindsOf,
  holdsAdvisoryLock,
  lockKindOf,
  timeInQueue,
  wantedKindOf,
} from '../engines/locks.js';
import { locksOf, wantedLock } from '../graph/claims.js';
import { ageOf } from '../graph/describe.js';
import { hasWait, isFrozen, isProcess, type Node, type Process, type Waiting } from '../graph/node.js';
import { CONTENDED_MILLIS, hasMovedOn, hasStatementOf, isInBlock, isLockWaiter } from '../graph/queues.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { isAwake } from './turns.js';

/** A shorter pause in a transaction is no sign that it has stood in a queue. */
const SHORTEST_TURN_MILLIS = 250;
/** Few migrations have a shorter timeout for their locks. */
const SHORTEST_TRY_MILLIS = 50;

/** The lock table does not say whether an advisory lock is the session's, or has been given up and taken again. */
export const mayHaveRetaken = (holder: Node, waiters: Waiting[]): boolean =>
  holdsAdvisoryLock(holder) && waiters.every(({ wait }) => wait.passing) && hasMovedOn(holder);

/** The earliest time at which it can have asked for its lock. */
function mayHaveAskedAt(holder: Process): number | null {
  const backend = holder.backend;
  if (!holdsAdvisoryLock(holder) || isInBlock(backend)) return backend.transactionStartedAt;
  const { statements } = rulesOf(holder.instance);
  return statements.asksForAdvisoryLock(backend.query ?? '') ? backend.queryStartedAt : backend.startedAt;
}

/**
 * Two looks cannot tell a slow turn from the start of a hang. If `holder` may have come through the queue that is now
 * behind it, this is how long its turn would have lasted so far.
 */
export function possibleTurnOf(holder: Node, waiters: Waiting[], wholeQueue: Waiting[]): number | undefined {
  const [first] = waiters;
  if (!isProcess(holder) || !holder.backend.stateChangedAt || !first || isFrozen(holder)) return undefined;
  const { backend, contended = [] } = holder;
  const isRow = contendedKindsOf(holder).includes('transaction');
  const isPeer = (waiter: Node): boolean =>
    isRow || contended.some(({ mode }) => mode === wantedLock(waiter)?.mode);
  if (!waiters.some(isPeer)) return undefined;
  if (mayHaveRetaken(holder, waiters)) return 0;

  const isSameStatement = hasStatementOf(holder, first);
  const joinedMillis = ageOf(holder, isSameStatement ? backend.queryStartedAt : mayHaveAskedAt(holder)) ?? 0;
  const queued = wholeQueue.map((node) => timeInQueue(node).millis);
  // A wait for a transaction begins with its turn. So does the newest wait, if whoever had the turn before came back.
  const dated = waiters
    .filter((waiter) => wantedKindOf(waiter) === 'transaction')
    .flatMap((waiter) => ageOf(holder, wantedLock(waiter)?.waitStartedAt) ?? []);
  const turnMillis = Math.max(
    dated.length > 0 ? largest(dated) : queued.reduce((a, b) => Math.min(a, b), joinedMillis),
    isSameStatement && !isIdle(backend) ? 0 : ageOf(holder, backend.stateChangedAt)!,
  );
  // A writer may have taken a row without queueing for it, from under older waiters.
  return Math.max(joinedMillis, isRow ? largest(queued) : 0) - turnMillis >= SHORTEST_TURN_MILLIS
    ? turnMillis
    : undefined;
}

/**
 * At a turn, all the waiters for a row wake for a moment, and a short queue may be empty until its last holder is back.
 * Whether one of the two looks fell on such a moment, or there is a long wait that they could not place in a queue.
 */
export function mayHaveMissedQueue(graph: WaitGraph): boolean {
  const isEmpty = !graph.processes.some(wantedLock);
  return graph.processes.some((node) => {
    const { earlier, instance } = node;
    const isPassing = hasWait(node) && isLockWaiter(node) && node.wait.passing;
    if (isPassing && timeInQueue(node).millis >= CONTENDED_MILLIS) return true;
    if (!earlier || instance.lockSummary || (ageOf(node, earlier.queryStartedAt) ?? 0) < CONTENDED_MILLIS)
      return false;
    const then = { ...node, backend: earlier, earlier: node.backend, instance: graph.earlier(instance)! };
    return wantedLock(then) ? isEmpty || isAwake(node) : wantedLock(node) !== undefined && isAwake(then);
  });
}

/** A waiter that gives up and comes back can make a whole try between two looks. It leaves a slow statement or a rollback. */
export function mayHaveMissedTry(graph: WaitGraph, hasRested: (node: Node) => boolean): boolean {
  const hasTried = ({ backend, instance }: Node): boolean => {
    const [began, ended] = [backend?.queryStartedAt ?? 0, backend?.stateChangedAt ?? 0];
    if (!backend || !isIdle(backend) || began < (graph.earlier(instance)?.clock ?? Infinity)) return false;
    return (
      ended - began >= SHORTEST_TRY_MILLIS || rulesOf(instance).statements.rollsBack(backend.query ?? '')
    );
  };
  const holdsLock = (node: Node): boolean =>
    locksOf(node).some((lock) => lockKindOf(node, lock) !== 'presence');
  return graph.processes.some(hasTried) && graph.processes.some((node) => hasRested(node) && holdsLock(node));
}
