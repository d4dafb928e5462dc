import { groupBy, onceFor } from '../../agent/collections.js';
import { describeGroup, type Lock, type LockGroup } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { lockKindOf } from '../engines/locks.js';
import { ageOf } from '../graph/describe.js';
import { byArrival, lockOwners } from '../graph/lock-owners.js';
import { isProcess, type Node } from '../graph/node.js';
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

function heldBy(
  holder: Node,
  lock: Lock | LockGroup,
  object: string,
  queue: HeldLock['queue'] = [],
): HeldLock {
  const { backend, prepared } = holder;
  const transaction = lockKindOf(holder, lock) === 'advisory' ? null : backend?.transactionStartedAt;
  const ageMillis = ageOf(holder, transaction ?? backend?.startedAt ?? prepared?.preparedAt);
  return { holder, object, mode: lock.mode, ageMillis, queue };
}

const strengthOf = ({ holder, mode }: HeldLock): number => rulesOf(holder.instance).locks.modes.indexOf(mode);

/** Held locks: the longest queues first, then groups, the strongest modes and the oldest. */
export const heldLocks = onceFor(({ instances, nodes, background }: LinkedVerdict): HeldLock[] => {
  const all = nodes.concat(background);
  const things = new Map(all.filter(({ kind }) => kind === 'prepared').map((node) => [node.id, node]));
  const processes = groupBy(all.filter(isProcess), ({ instance }) => instance.server);
  const held = instances.flatMap((instance) => {
    const { locks } = rulesOf(instance);
    const byPid = new Map(processes.get(instance.server)?.map((node) => [node.backend.pid, node]));
    const ownerOfLock = lockOwners({ things, process: (_, pid) => byPid.get(pid) }, instance);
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
    const groups = (instance.lockSummary?.groups ?? []).map((group): HeldLock => ({
      ...heldBy(ownerOfLock(group), group, describeGroup(group)),
      isGroup: true,
    }));
    const listed = instance.locks.flatMap((lock) => {
      if (!lock.granted) return [];
      const holder = ownerOfLock(lock);
      const waiters = queues.get(lock.tag);
      const inTheWay = waiters?.byMode.some(
        ([mode, same]) => locks.conflicts(mode, lock.mode) && same.some(({ waiter }) => waiter !== holder),
      );
      if (inTheWay) return heldBy(holder, lock, lock.object, waiters?.queue);
      return locks.isOwnIdentity(lock) ? [] : heldBy(holder, lock, lock.object);
    });
    return [...groups, ...listed];
  });
  return held.sort(
    (a, b) =>
      b.queue.length - a.queue.length ||
      Number(b.isGroup ?? false) - Number(a.isGroup ?? false) ||
      strengthOf(b) - strengthOf(a) ||
      (b.ageMillis ?? 0) - (a.ageMillis ?? 0),
  );
});
