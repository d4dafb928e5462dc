/** What the core asks about any engine's locks. */
import type { Instance, Lock } from '../../agent/observation/types.js';
import { wantedLock } from '../graph/claims.js';
import { ageOf } from '../graph/describe.js';
import { namedServerOf, type Node, type Process, type Timing, type Waiting } from '../graph/node.js';
import { stayedInQueue } from '../graph/queues.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import type { LockKind, QueueSubject } from './engine-rules.js';
import { rulesOf } from './engines.js';
import type { QueueRule } from './wait-rule.js';

export const lockKindOf = ({ instance }: Node, lock: Pick<Lock, 'type'>): LockKind =>
  rulesOf(instance).locks.kindOf(lock);

export function wantedKindOf(waiter: Node): LockKind | undefined {
  const lock = wantedLock(waiter);
  return lock && lockKindOf(waiter, lock);
}

/** Others would queue behind it, as they do behind a change of a table's definition. */
export function wantsToStopWork(waiter: Node): boolean {
  const lock = wantedLock(waiter);
  return lock !== undefined && rulesOf(waiter.instance).locks.stopsWork(lock);
}

/** The kinds of its locks that others wait for. */
export const contendedKindsOf = (holder: Node): LockKind[] =>
  (holder.contended ?? []).map((lock) => lockKindOf(holder, lock));

/** Others wait for a lock of its that may outlast its transaction. */
export const holdsAdvisoryLock = (holder: Node): boolean => contendedKindsOf(holder).includes('advisory');

export const mayHaveWritten = (session: Process): boolean =>
  rulesOf(session.instance).locks.mayHaveWritten(session);

export const subjectOf = (waiter: Node): QueueSubject | undefined =>
  rulesOf(waiter.instance).locks.subjectOf(waiter);

/** A wait for a row begins anew at each turn, so a statement that was in a queue in both looks has waited since it began, at most. */
export function timeInQueue(waiter: Waiting): { millis: number; timing: Timing } {
  const { wait, backend } = waiter;
  const kind = wantedKindOf(waiter);
  const statementMillis = ageOf(waiter, backend?.queryStartedAt);
  return (kind === 'row queue' || kind === 'transaction') && statementMillis !== null && stayedInQueue(waiter)
    ? { millis: statementMillis, timing: 'up to' }
    : { millis: wait.waitedMillis ?? 0, timing: wait.timing };
}

const MOVING = { state: 'keeps changing hands', advice: 'Wait: no one session is holding it up' };

/** What is waited for where nobody has held a lock through both looks. `holders` have it at this instant. */
export const movingQueue = (
  graph: WaitGraph,
  instance: Instance,
  key: string,
  object: string,
  holders: Node[],
): Node =>
  graph.thing(instance, 'unknown', `moving/${key}`, {
    label: `the lock on ${object}`,
    explanation: MOVING,
    passingHolders: holders,
  });

export const LOCK_QUEUE: QueueRule = {
  noun: 'session',
  subjectOf(waiter) {
    const name = subjectOf(waiter)?.name;
    return name
      ? { name, place: `${namedServerOf(waiter.instance)} ${waiter.backend?.database}` }
      : undefined;
  },
  timeInQueue,
  advise: (waiter, holders) => rulesOf(waiter.instance).words.queueAdvice(waiter, holders),
};
