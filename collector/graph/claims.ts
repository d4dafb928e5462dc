import { groupBy } from '../../agent/collections.js';
import type { Instance, Lock, LockGroup } from '../../agent/observation/types.js';
import type { Node } from './node.js';

const indexes = new WeakMap<Instance, Map<number | null, Lock[]>>();

/** The locks that a process holds or wants. */
export function locksOf({ instance, backend }: Node): Lock[] {
  if (instance.locks.length === 0) return instance.locks;
  let index = indexes.get(instance);
  if (!index) indexes.set(instance, (index = groupBy(instance.locks, ({ pid }) => pid)));
  return (backend && index.get(backend.pid)) ?? [];
}

export const wantedLock = (node: Node): Lock | undefined => locksOf(node).find(({ granted }) => !granted);

const groupIndexes = new WeakMap<Instance, Map<number | string, LockGroup[]>>();

/** On a server whose lock table is summarised: the locks of a process or prepared transaction that are not all listed. */
export function lockGroupsOf({ instance, backend, prepared }: Node): LockGroup[] {
  if (!instance.lockSummary) return [];
  let index = groupIndexes.get(instance);
  if (!index)
    groupIndexes.set(
      instance,
      (index = groupBy(instance.lockSummary.groups, ({ pid, transaction }) => pid ?? transaction)),
    );
  return index.get(backend?.pid ?? prepared?.transaction ?? '') ?? [];
}

/** Whether it has begun or ended a statement since a summarised lock table was read, and so may hold more than is listed. */
export const hasUnreadLocks = ({ instance: { lockSummary }, backend, prepared }: Node): boolean =>
  lockSummary !== undefined &&
  (backend?.stateChangedAt ?? prepared?.preparedAt ?? 0) >= (lockSummary.readAt ?? 0);

export const locksHeldBy = (node: Node): Lock[] =>
  node.backend
    ? locksOf(node)
    : node.instance.locks.filter(
        ({ pid, transaction }) => pid === null && transaction === node.prepared?.transaction,
      );

/** Equal for all the locks of a look that are on one object. */
export const objectKeyOf = ({ server }: Instance, { tag }: Lock): string => `${server} ${tag}`;

export const wantedOn = (instances: Instance[]): Set<string> =>
  new Set(
    instances.flatMap((instance) =>
      instance.locks.flatMap((lock) => (lock.granted ? [] : objectKeyOf(instance, lock))),
    ),
  );
