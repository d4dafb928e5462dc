import { groupBy, onceFor } from '../../agent/collections.js';
import type { Instance, Lock, LockGroup } from '../../agent/observation/types.js';
import type { Node } from './node.js';

const locksByPid = onceFor(({ locks }: Instance) => groupBy(locks, ({ pid }) => pid));

/** The locks that a process holds or wants. */
export function locksOf({ instance, backend }: Pick<Node, 'instance' | 'backend'>): Lock[] {
  if (instance.locks.length === 0) return instance.locks;
  return (backend && locksByPid(instance).get(backend.pid)) ?? [];
}

export const wantedLock = (node: Pick<Node, 'instance' | 'backend'>): Lock | undefined =>
  locksOf(node).find(({ granted }) => !granted);

/** The sessions are read a moment after the locks. These requests were granted in between, for their statements went on. */
export const servedLocks = onceFor((instance: Instance): Lock[] => {
  if (instance.lockSummary || instance.locks.every(({ granted }) => granted)) return [];
  return instance.backends.flatMap((backend) => {
    if (backend.state !== 'active' || /^(LW)?Lock$/.test(backend.waitEvent?.type ?? '')) return [];
    const wanted = wantedLock({ instance, backend });
    return wanted && (backend.queryStartedAt ?? 0) <= (wanted.waitStartedAt ?? Infinity) ? wanted : [];
  });
});

const groupsByOwner = onceFor((groups: LockGroup[]) =>
  groupBy(groups, ({ pid, transaction }) => pid ?? transaction),
);

/** On a server whose lock table is summarised: the locks of a process or prepared transaction that are not all listed. */
export function lockGroupsOf({ instance: { lockSummary }, backend, prepared }: Node): LockGroup[] {
  return (
    (lockSummary && groupsByOwner(lockSummary.groups).get(backend?.pid ?? prepared?.transaction ?? '')) ?? []
  );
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
