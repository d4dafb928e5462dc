import { groupBy } from '../../agent/collections.js';
import type { Lock } from '../../agent/observation/types.js';
import { ageOf } from '../graph/describe.js';
import { conflicts, LOCK_MODES } from '../graph/lock-modes.js';
import { byArrival, lockOwners } from '../graph/lock-owners.js';
import type { Node } from '../graph/node.js';
import type { Verdict } from './verdict.js';

export interface HeldLock {
  holder: Node;
  object: string;
  mode: string;
  /** The age of the holder's transaction, or session: servers do not record when a lock was granted. */
  ageMillis: number | null;
  /** Everyone who waits for this object, if this holder is in the way of any. Holders share the array. */
  queue: { waiter: Node; mode: string }[];
}

/** Every transaction holds these on itself, so they are news only when someone waits. */
const isOwnIdentity = ({ type }: Lock): boolean => /^(virtualxid|transactionid|distributed xid)$/.test(type);

/** Held locks: the longest queues first, then the strongest modes and the oldest. A server can hold a million, so only those who show them ask. */
export function heldLocks({ instances, nodes, background }: Verdict): HeldLock[] {
  const byId = new Map([...nodes, ...background].map((node) => [node.id, node]));
  const held = instances.flatMap((instance) => {
    const ownerOfLock = lockOwners(byId, instance);
    const waiting = instance.locks
      .filter((lock) => !lock.granted)
      .map((lock) => ({ lock, node: ownerOfLock(lock) }))
      .sort(byArrival);
    const queues = new Map(
      [...groupBy(waiting, ({ lock }) => lock.tag)].map(([tag, arrivals]) => {
        const queue = arrivals.map(({ lock, node }) => ({ waiter: node, mode: lock.mode }));
        return [tag, { queue, byMode: [...groupBy(queue, ({ mode }) => mode)] }];
      }),
    );
    return instance.locks.flatMap((lock): HeldLock[] => {
      if (!lock.granted) return [];
      const holder = ownerOfLock(lock);
      const waiters = queues.get(lock.tag);
      const inTheWay = waiters?.byMode.some(
        ([mode, same]) => conflicts(mode, lock.mode) && same.some(({ waiter }) => waiter !== holder),
      );
      if (!inTheWay && isOwnIdentity(lock)) return [];
      const { backend, prepared } = holder;
      const since =
        (lock.type === 'advisory' ? null : backend?.transactionStartedAt) ??
        backend?.startedAt ??
        prepared?.preparedAt;
      return [
        {
          holder,
          object: lock.object,
          mode: lock.mode,
          ageMillis: ageOf(holder, since),
          queue: inTheWay ? waiters!.queue : [],
        },
      ];
    });
  });
  return held.sort(
    (a, b) =>
      b.queue.length - a.queue.length ||
      LOCK_MODES.indexOf(b.mode) - LOCK_MODES.indexOf(a.mode) ||
      (b.ageMillis ?? 0) - (a.ageMillis ?? 0),
  );
}
