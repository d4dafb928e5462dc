import { groupBy } from '../../agent/collections.js';
import type { Instance, Lock } from '../../agent/observation/types.js';
import type { Node } from './node.js';

const indexes = new WeakMap<Instance, Map<number | null, Lock[]>>();

/** The rows of pg_locks that a process holds or wants. */
export function locksOf({ instance, backend }: Node): Lock[] {
  let index = indexes.get(instance);
  if (!index) indexes.set(instance, (index = groupBy(instance.locks, ({ pid }) => pid)));
  return (backend && index.get(backend.pid)) ?? [];
}

export const wantedLock = (node: Node): Lock | undefined => locksOf(node).find(({ granted }) => !granted);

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
