import { groupBy } from '../../agent/collections.js';
import type { Instance, Lock, LockGroup } from '../../agent/observation/types.js';
import type { Node } from './node.js';

const indexes = new WeakMap<Instance, Map<number | null, Lock[]>>();

/** The rows of pg_locks that a process holds or wants. */
export function locksOf({ instance, backend }: Node): Lock[] {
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

const TAG_COLUMNS = [
  'locktype',
  'database',
  'relation',
  'page',
  'tuple',
  'virtualxid',
  'transactionid',
  'classid',
  'objid',
  'objsubid',
] as const;

/** A tag is these columns of pg_locks, joined by slashes. A virtual transaction id has one of its own, so it is not split. */
export function tagColumns({ tag, type }: Lock): Partial<Record<(typeof TAG_COLUMNS)[number], number>> {
  const values = type === 'virtualxid' ? [] : tag.split('/');
  return Object.fromEntries(
    TAG_COLUMNS.flatMap((column, index) =>
      /^\d+$/.test(values[index] ?? '') ? [[column, Number(values[index])]] : [],
    ),
  );
}
