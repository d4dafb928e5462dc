import { distinct } from '../../../agent/collections.js';
import { freeSlotsOf } from '../../graph/connection-slots.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { slotsByLimit, type PoolState, type Slot } from './pools.js';

/** What keeps a pool from opening another server connection. */
export interface Limit {
  /** As in "all 20 of pool_size". */
  setting: string;
  /** When any of these is given up, the pool can go on. */
  slots: Slot[];
  isInferred?: true;
}

/** Undefined if the pool is below all its limits. */
export function limitOf(graph: WaitGraph, state: PoolState): Limit | undefined {
  const { pool } = state;
  const sharing = graph.derive(slotsByLimit);
  const reached = (setting: string, slots: Slot[], limit: number | null): Limit[] =>
    limit && slots.length >= limit ? [{ setting, slots }] : [];
  const [own] = reached('pool_size', state.slots, pool.size);
  const shared = [
    ...reached('max_db_connections', sharing(state, 'database'), pool.databaseLimit),
    ...reached('max_user_connections', sharing(state, 'user'), pool.userLimit),
  ];
  // A limit that is known to be reached explains the queue better than one that is in doubt.
  if (own && !pool.isSizeInferred) return own;
  if (shared.length === 0)
    return own ? { ...own, isInferred: true } : hiddenUserLimit(state, sharing(state, 'user'));
  return {
    setting: shared.map(({ setting }) => setting).join(' and '),
    slots: distinct(shared.flatMap(({ slots }) => slots)),
  };
}

/** Older releases do not show a user's own limit. It is what is left when a server has room, and yet no login is tried. */
function hiddenUserLimit({ pool }: PoolState, slots: Slot[]): Limit | undefined {
  const hasRoom = ({ backend, pool: { target } }: Slot): boolean =>
    target.host === pool.target.host &&
    target.port === pool.target.port &&
    backend !== undefined &&
    (freeSlotsOf(backend.instance) ?? 0) > 0;
  return pool.userLimit === null && slots.every(({ server }) => server.client) && slots.some(hasRoom)
    ? { setting: 'max_user_connections', slots, isInferred: true }
    : undefined;
}
