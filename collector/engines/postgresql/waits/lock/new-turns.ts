import { largest, onceFor } from '../../../../../agent/collections.js';
import type { Backend, Instance, Lock } from '../../../../../agent/observation/types.js';
import { servedLocks, wantedLock } from '../../../../graph/claims.js';
import { isProcess, type Node, type Process } from '../../../../graph/node.js';
import { hasMovedOn, hasStatementOf, isInBlock } from '../../../../graph/queues.js';
import { inSameStatement } from '../../../../graph/wait-graph.js';
import type { Claim } from './queue.js';

/** Two moments are taken for one if they differ by less than this share of their age. */
const SAME_MOMENT = 0.2;

const handedOnDuring = onceFor((instance: Instance) => new Set(servedLocks(instance).map(({ tag }) => tag)));

/** Whether one that has a lock in both looks has not kept it all that time. A steady load can bring it round for every look. */
export function hasNewTurn(holder: Node, { type, tag }: Lock, waiters: Claim[], before: Instance): boolean {
  if (!isProcess(holder) || !holder.earlier) return false;
  // The locks are read a moment before the sessions, and its transaction has ended in between.
  const hasLetGo = holder.backend.state === 'idle' && holder.earlier.transactionStartedAt !== null;
  if (hasLetGo && !holder.session && type !== 'advisory') return true;
  if (hasMovedOn(holder) && handedOnDuring(holder.instance).has(tag)) return true;
  if (waiters.some(({ isSteady }) => isSteady)) return false;
  // It may have let go during the look before, and have come round since.
  if (type !== 'transactionid' && handedOnDuring(before).has(tag)) return true;
  // A writer has the lock on its own transaction while it still queues for the row.
  if (type === 'transactionid')
    return !wantedLock(holder) && wantedLock({ ...holder, instance: before }) !== undefined;
  if (inSameStatement(holder) || (holder.backend.transactionStartedAt !== null && !hasMovedOn(holder)))
    return false;
  // Only an advisory lock outlives both a statement and its transaction.
  if (type !== 'advisory') return hasMovedOn(holder);
  const queued = waiters.map(({ node }) => node);
  return hasRetaken(holder, holder.earlier, queued, before);
}

/** The lock table does not say whether an advisory lock is its session's, so the statements and their times must. */
function hasRetaken(holder: Process, then: Backend, waiters: Node[], before: Instance): boolean {
  const [now, first] = [holder.backend, waiters[0]!];
  if (now.queryStartedAt !== then.queryStartedAt && hasStatementOf(holder, first)) return true;
  if ([now, then].every(isInBlock) && /advisory_xact_lock/i.test(first.backend?.query ?? '')) return true;
  const joinedAt = (look: 'backend' | 'earlier'): number =>
    largest(waiters.map((waiter) => waiter[look]?.queryStartedAt ?? 0));
  return wentOnAt(now, joinedAt('backend'), holder.instance) && wentOnAt(then, joinedAt('earlier'), before);
}

/** At a hand-over, the new holder goes on just as the old one comes back to the queue. */
const wentOnAt = ({ stateChangedAt }: Backend, time: number, { clock }: Instance): boolean =>
  stateChangedAt !== null && Math.abs(stateChangedAt - time) < SAME_MOMENT * (clock - stateChangedAt);
