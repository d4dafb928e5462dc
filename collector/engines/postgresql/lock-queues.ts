import { lockObjectOf } from '../../../agent/engines/postgresql/sql/lock-object.js';
import { wantedLock } from '../../graph/claims.js';
import type { Node } from '../../graph/node.js';
import { mostOf, paceOf } from '../../graph/queues.js';
import { tableOfRow } from './locks.js';

/** By the type of the lock, but for rows and NOTIFY. */
export const TURN_ADVICE: Record<string, string> = {
  rows: 'Writers of one row take turns, so spread the writes over more rows, or batch them',
  relation:
    'These statements take conflicting locks on it, so run fewer of them at once, or use a weaker lock',
  extend: 'Writers take turns to add pages to it, so spread their rows over several partitions',
  notify:
    'Transactions that have sent a NOTIFY commit one at a time, so send fewer, or send them from one session',
  advisory: 'Its users take turns, so use a narrower key, or try for it with pg_try_advisory_lock',
};
export const TAKE_TURNS = 'These statements take turns on it, so run fewer of them at once';

const SPEED_UP_COMMITS =
  'Speed up commits, since each turn lasts as long as one. Look at the disk, commit_delay and any synchronous standby';

const isCommitting = ({ backend }: Node): boolean =>
  /^(SyncRep|WAL(Write|Sync)|CommitDelay)$/i.test(backend?.waitEvent?.name ?? '');

export function queueAdvice(waiter: Node, holders: Node[]): { remedies: string[]; prevention: string } {
  const lock = wantedLock(waiter);
  const isNotify = lock && lockObjectOf(lock).kind === 'notify';
  const kind = isNotify ? 'notify' : tableOfRow(waiter) ? 'rows' : lock?.type;
  const pace = isNotify || mostOf(holders, isCommitting) ? SPEED_UP_COMMITS : paceOf(holders);
  return { remedies: [pace], prevention: TURN_ADVICE[kind ?? ''] ?? TAKE_TURNS };
}
