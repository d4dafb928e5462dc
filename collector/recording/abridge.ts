import { lockObjectOf } from '../../agent/engines/postgresql/sql/lock-object.js';
import type { Backend, Instance, Lock, Look } from '../../agent/observation/types.js';

/** With fewer than this, a look is small as it is. */
const FEWEST_FLEETING = 10;
export const FLEETING_MILLIS = 1000;

/** An abridged session's locks name no transaction. */
export const isAbridged = ({ pid, transaction }: Lock): boolean => pid !== null && transaction === '';

const isYoung = ({ executor, transactionStartedAt, queryStartedAt }: Backend, { clock }: Instance): boolean =>
  !executor && clock - (transactionStartedAt ?? queryStartedAt ?? -Infinity) < FLEETING_MILLIS;

/** Whether it is worth waiting for the next look, which shows what lasts. */
export const mayBeAbridged = ({ instances }: Look): boolean =>
  instances.some(
    (instance) => instance.backends.filter((backend) => isYoung(backend, instance)).length >= FEWEST_FLEETING,
  );

const isSameWork = (backend: Backend, other: Backend | undefined): boolean =>
  other !== undefined &&
  (other.queryStartedAt === backend.queryStartedAt ||
    (backend.transactionStartedAt !== null && other.transactionStartedAt === backend.transactionStartedAt));

/** A queue is timed only if a wait in it has taken half the time between two looks. */
const hasSlowQueue = ({ backends, clock }: Instance, gapMillis: number): boolean =>
  backends.some(
    ({ waitEvent, queryStartedAt }) =>
      waitEvent?.type === 'Lock' && clock - (queryStartedAt ?? clock) >= gapMillis / 2,
  );

/** Those who hold or want a lock that someone waits for. */
function queuedIn({ locks }: Instance): (number | null)[] {
  const wanted = new Set(locks.filter(({ granted }) => !granted).map(({ tag }) => tag));
  return locks.filter(({ tag }) => wanted.has(tag)).map(({ pid }) => pid);
}

/**
 * Most of a busy server's recording would be the clocks and locks of work that only one look sees, and no finding can
 * rest on such work. It keeps what says where the time went: its state, statement and wait, and the locks in that wait.
 */
export function abridged(before: Look | undefined, look: Look, after: Look): Look {
  const gapMillis = Math.min(
    FLEETING_MILLIS,
    after.takenAt - look.takenAt,
    look.takenAt - (before?.takenAt ?? -Infinity),
  );
  const instances = look.instances.map((instance) => {
    const [earlier, later] = [before, after].map((other) =>
      other?.instances.find(({ server }) => server === instance.server),
    );
    if (!later?.backends.length) return instance;
    const neighbours = [earlier, later].map(
      (one) => new Map(one?.backends.map((other) => [other.pid, other])),
    );
    const isFleeting = (backend: Backend): boolean =>
      isYoung(backend, instance) &&
      !neighbours.some((others) => isSameWork(backend, others.get(backend.pid)));
    const fleeting = new Set<number | null>(instance.backends.filter(isFleeting).map(({ pid }) => pid));
    if (fleeting.size < FEWEST_FLEETING) return instance;
    const isSlow = [earlier, instance, later].some((one) => one && hasSlowQueue(one, gapMillis));
    return withoutDetail(instance, fleeting, new Set(isSlow ? queuedIn(instance) : []));
  });
  return { ...look, instances };
}

/** The `timed` keep their times, since a queue's pace is read from when each of its members joined it. */
function withoutDetail(
  instance: Instance,
  fleeting: Set<number | null>,
  timed: Set<number | null>,
): Instance {
  const now = Math.floor(instance.clock);
  const waits = instance.locks.filter(({ granted }) => !granted);
  const [wanted, waiters] = [new Set(waits.map(({ tag }) => tag)), new Set(waits.map(({ pid }) => pid))];
  // An advisory lock may outlive the work that took it. A waiter's lock on a table says whose rows it waits for.
  const matters = (lock: Lock): boolean =>
    wanted.has(lock.tag) ||
    lock.type === 'advisory' ||
    (waiters.has(lock.pid) &&
      (lock.type === 'tuple' || (/^Row/.test(lock.mode) && lockObjectOf(lock).kind !== 'index')));
  return {
    ...instance,
    backends: instance.backends.map((backend) => {
      if (!fleeting.has(backend.pid)) return backend;
      const transactionStartedAt = backend.transactionStartedAt && now;
      const times = timed.has(backend.pid)
        ? {}
        : { transactionStartedAt, queryStartedAt: now, stateChangedAt: now };
      return { ...backend, ...times, process: undefined, xmin: undefined, rowLockers: undefined };
    }),
    locks: instance.locks.flatMap((lock) => {
      if (!fleeting.has(lock.pid) || (timed.has(lock.pid) && !lock.granted)) return lock;
      return matters(lock) ? { ...lock, transaction: '', waitStartedAt: lock.waitStartedAt && now } : [];
    }),
  };
}
