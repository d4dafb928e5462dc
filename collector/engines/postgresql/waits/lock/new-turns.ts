import { largest } from '../../../../../agent/collections.js';
import type { Backend, Instance, Lock } from '../../../../../agent/observation/types.js';
import { wantedLock } from '../../../../graph/claims.js';
import type { Node } from '../../../../graph/node.js';
import { hadWaited, hasStatementOf } from '../../../../graph/queues.js';
import { inSameStatement } from '../../../../graph/wait-graph.js';
import type { Claim } from './queue.js';

/** Two moments are taken for one if they differ by less than this share of their age. */
const SAME_MOMENT = 0.2;

/** Whether the turn of one that has a lock in both looks began between them. A steady load can bring it round for every look. */
export function hasNewTurn(holder: Node, { type }: Lock, waiters: Claim[], before: Instance): boolean {
  const { backend, earlier, instance } = holder;
  if (!backend || !earlier || waiters.some(({ isSteady }) => isSteady)) return false;
  // A writer has the lock on its own transaction while it still queues for the row.
  if (type === 'transactionid')
    return (
      (hadWaited(holder) || wantedLock({ ...holder, instance: before }) !== undefined) &&
      backend.waitEvent?.type !== 'Lock'
    );
  if (inSameStatement(holder)) return false;
  const isSameTransaction = backend.transactionStartedAt === earlier.transactionStartedAt;
  // Only an advisory lock outlives both a statement and its transaction.
  if (type !== 'advisory') return !isSameTransaction;
  if (isSameTransaction && backend.transactionStartedAt !== null) return false;
  if (
    backend.queryStartedAt !== earlier.queryStartedAt &&
    waiters.some(({ node }) => hasStatementOf(holder, node))
  )
    return true;
  const isInBlock = (one: Backend): boolean =>
    (one.transactionStartedAt ?? Infinity) < (one.queryStartedAt ?? 0);
  if (
    [backend, earlier].every(isInBlock) &&
    waiters.some(({ node }) => /advisory_xact_lock/i.test(node.backend?.query ?? ''))
  )
    return true;

  // At a hand-over, the new holder goes on just as the old one comes back to the queue.
  const showsHandOver = (
    { stateChangedAt }: Backend,
    queue: (Backend | undefined)[],
    clock: number,
  ): boolean => {
    const joinedAt = largest(queue.map((waiter) => waiter?.queryStartedAt ?? 0));
    return Math.abs((stateChangedAt ?? 0) - joinedAt) < SAME_MOMENT * (clock - (stateChangedAt ?? clock));
  };
  return (
    showsHandOver(
      backend,
      waiters.map(({ node }) => node.backend),
      instance.clock,
    ) &&
    showsHandOver(
      earlier,
      waiters.map(({ node }) => node.earlier),
      before.clock,
    )
  );
}
