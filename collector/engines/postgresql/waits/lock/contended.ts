import { groupBy } from '../../../../../agent/collections.js';
import type { Instance, Lock } from '../../../../../agent/observation/types.js';
import { lockOwners } from '../../../../graph/lock-owners.js';
import { sessionKey } from '../../../../graph/node.js';
import { inSameStatement, type WaitGraph } from '../../../../graph/wait-graph.js';
import { postgresRulesOf } from '../../../engines.js';
import { hasNewTurn } from './new-turns.js';
import type { Claim, ContendedLock } from './queue.js';

/** Held by one process even within a parallel query; page locks only before PostgreSQL 16. */
function isPerProcess({ type }: Lock, { engine }: Instance): boolean {
  return type === 'extend' || (type === 'page' && (engine?.versionNumber ?? 0) < 160000);
}

/** Every lock that someone waits for. */
export const contendedLocks = (graph: WaitGraph): ContendedLock[] =>
  graph.now.instances.flatMap((instance) => contendedOn(graph, instance));

function contendedOn(graph: WaitGraph, instance: Instance): ContendedLock[] {
  const wanted = new Set(instance.locks.filter((lock) => !lock.granted).map((lock) => lock.tag));
  const rules = postgresRulesOf(instance);
  if (!rules || wanted.size === 0) return [];
  // A session-level lock outlives transactions, so only a wait is tied to one.
  const rowKey = ({ tag, mode, pid, granted, transaction, waitStartedAt }: Lock): string =>
    [tag, mode, pid ?? transaction, granted || `${transaction} ${waitStartedAt}`].join(' ');
  const isWanted = ({ tag }: Lock): boolean => wanted.has(tag);
  const seenBefore = new Set(graph.earlier(instance)?.locks.filter(isWanted).map(rowKey));
  const ownerOfLock = lockOwners(graph, instance);
  const rowsBeingWritten = new Map(
    instance.locks
      .filter((lock) => lock.type === 'tuple' && lock.granted)
      .map((lock) => [lock.pid, lock.object]),
  );

  const claimOf = (lock: Lock): Claim => {
    const node = ownerOfLock(lock);
    const shared = !isPerProcess(lock, instance);
    // A parallel query's locks go when its leader's transaction ends.
    const leader = (shared && node.isWorker && graph.process(instance, node.backend!.leaderPid!)) || node;
    // The first writer in line takes the tuple lock, then waits for the transaction that changed the row.
    const row = lock.type === 'transactionid' ? rowsBeingWritten.get(lock.pid) : undefined;
    const keeper = lock.granted ? rules.locks.keeperOf(graph, leader, lock) : node;
    return {
      lock,
      node: keeper,
      locker: (rules.sessionSharesLocks && sessionKey(keeper)) || leader.id,
      object: row ?? lock.object,
      isSteady: seenBefore.has(rowKey(lock)) && (lock.granted || inSameStatement(node)),
    };
  };

  return [...groupBy(instance.locks.filter(isWanted), ({ tag }) => tag)].map(([tag, rows]) => {
    const claims = rows.map(claimOf);
    const granted = claims.filter(({ lock }) => lock.granted);
    const wanted = claims.filter(({ lock }) => !lock.granted);
    return {
      tag,
      type: rows[0].type,
      instance,
      holders: granted.filter(
        (claim) =>
          claim.isSteady &&
          !hasNewTurn(ownerOfLock(claim.lock), claim.lock, wanted, graph.earlier(instance)!),
      ),
      waiters: wanted.filter(({ isSteady }) => isSteady),
      arrivals: wanted.filter(({ isSteady }) => !isSteady),
      presentHolders: granted.map(({ node }) => node),
    };
  });
}
