import { groupBy } from '../../agent/collections.js';
import { describeGroup, type Lock, type LockGroup } from '../../agent/observation/types.js';
import { ageOf } from '../graph/describe.js';
import { conflicts, LOCK_MODES } from '../graph/lock-modes.js';
import { byArrival, lockOwners } from '../graph/lock-owners.js';
import type { Node } from '../graph/node.js';
import type { LinkedVerdict } from './verdict.js';

export interface HeldLock {
  holder: Node;
  object: string;
  mode: string;
  /** The row stands for many locks, of a lock table that is summarised. */
  isGroup?: true;
  /** The age of the holder's transaction, or session: servers do not record when a lock was granted. */
  ageMillis: number | null;
  /** Everyone who waits for this object, if this holder is in the way of any. Holders share the array. */
  queue: { waiter: Node; mode: string }[];
}

/** Every transaction holds these on itself, so they are news only when someone waits. */
const isOwnIdentity = ({ type }: Lock): boolean => /^(virtualxid|transactionid|distributed xid)$/.test(type);

function heldFor(holder: Node, { type }: Lock | LockGroup): number | null {
  const { backend, prepared } = holder;
  return ageOf(
    holder,
    (type === 'advisory' ? null : backend?.transactionStartedAt) ??
      backend?.startedAt ??
      prepared?.preparedAt,
  );
}

/** Held locks: the longest queues first, then groups, the strongest modes and the oldest. Only those who show them ask. */
export function heldLocks({ instances, nodes, background }: LinkedVerdict): HeldLock[] {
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
    const groups = (instance.lockSummary?.groups ?? []).map((group): HeldLock => {
      const holder = ownerOfLock(group);
      return {
        holder,
        object: describeGroup(group),
        mode: group.mode,
        isGroup: true,
        ageMillis: heldFor(holder, group),
        queue: [],
      };
    });
    const listed = instance.locks.flatMap((lock): HeldLock[] => {
      if (!lock.granted) return [];
      const holder = ownerOfLock(lock);
      const waiters = queues.get(lock.tag);
      const inTheWay = waiters?.byMode.some(
        ([mode, same]) => conflicts(mode, lock.mode) && same.some(({ waiter }) => waiter !== holder),
      );
      if (!inTheWay && isOwnIdentity(lock)) return [];
      return [
        {
          holder,
          object: lock.object,
          mode: lock.mode,
          ageMillis: heldFor(holder, lock),
          queue: inTheWay ? waiters!.queue : [],
        },
      ];
    });
    return [...groups, ...listed];
  });
  return held.sort(
    (a, b) =>
      b.queue.length - a.queue.length ||
      Number(b.isGroup ?? false) - Number(a.isGroup ?? false) ||
      LOCK_MODES.indexOf(b.mode) - LOCK_MODES.indexOf(a.mode) ||
      (b.ageMillis ?? 0) - (a.ageMillis ?? 0),
  );
}
