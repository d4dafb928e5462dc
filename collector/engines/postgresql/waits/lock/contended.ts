import { groupBy } from '../../../../../agent/collections.js';
import type { Instance, Lock, PreparedTransaction } from '../../../../../agent/observation/types.js';
import { ownerOf, type Node } from '../../../../graph/node.js';
import { inSameStatement, sessionKey, type WaitGraph } from '../../../../graph/wait-graph.js';
import { addLockQueue, type Claim, type ContendedLock } from './queue.js';
import { addResourceQueue } from '../../../greenplum/waits/resource-group.js';
import { keeperOf } from '../../../greenplum/transactions.js';

/** Held by one process even within a parallel query; page locks only before PostgreSQL 16. */
function isPerProcess({ type }: Lock, { engine }: Instance): boolean {
  return type === 'extend' || (type === 'page' && (engine?.versionNumber ?? 0) < 160000);
}

/** The process or prepared transaction that a row of pg_locks belongs to. */
export function lockOwners(graph: WaitGraph, instance: Instance): (lock: Lock) => Node {
  const prepared = new Map(instance.prepared.map((transaction) => [transaction.transaction, transaction]));
  return (lock) => {
    if (lock.pid !== null) return graph.process(instance, lock.pid)!;
    return preparedNode(graph, instance, lock.transaction, prepared.get(lock.transaction));
  };
}

export function preparedNode(
  graph: WaitGraph,
  instance: Instance,
  key: string,
  prepared?: PreparedTransaction,
): Node {
  const label = `prepared transaction ${prepared ? `'${prepared.gid}'` : key}`;
  return graph.thing(instance, 'prepared', key, { label, prepared });
}

/** Waits for every kind of lock. Only rows that both looks have count, so a queue that moves is not stuck. */
export function addLockWaits(graph: WaitGraph, instance: Instance): void {
  const wanted = new Set(instance.locks.filter((lock) => !lock.granted).map((lock) => lock.tag));
  if (wanted.size === 0) return;
  // A session-level lock outlives transactions, so only a wait is tied to one.
  const rowKey = ({ tag, mode, pid, granted, transaction, waitStartedAt }: Lock): string =>
    [tag, mode, pid ?? transaction, granted || `${transaction} ${waitStartedAt}`].join(' ');
  const seenBefore = new Set(
    graph
      .earlier(instance)
      ?.locks.filter((lock) => wanted.has(lock.tag))
      .map(rowKey),
  );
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
    const leader = shared && node.backend?.leaderPid && node.backend.session === null ? ownerOf(node) : node;
    // The first writer in line takes the tuple lock, then waits for the transaction that changed the row.
    const row = lock.type === 'transactionid' ? rowsBeingWritten.get(lock.pid) : undefined;
    const keeper = lock.granted ? keeperOf(graph, leader, lock) : node;
    return {
      lock,
      node: keeper,
      party: sessionKey(keeper) || leader.id,
      object: row ?? lock.object,
    };
  };
  const isSteady = ({ lock, node }: Claim): boolean =>
    seenBefore.has(rowKey(lock)) && (lock.granted || inSameStatement(node));

  for (const [tag, rows] of groupBy(
    instance.locks.filter((lock) => wanted.has(lock.tag)),
    (lock) => lock.tag,
  )) {
    const claims = rows.map(claimOf).filter(isSteady);
    const contended: ContendedLock = {
      tag,
      instance,
      holders: claims.filter(({ lock }) => lock.granted),
      waiters: claims.filter(({ lock }) => !lock.granted),
    };
    if (rows[0]!.type === 'resource queue') addResourceQueue(graph, contended);
    else addLockQueue(graph, contended);
  }
}
