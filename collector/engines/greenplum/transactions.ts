import { onceFor } from '../../../agent/collections.js';
import { lockObjectOf } from '../../../agent/engines/postgresql/sql/lock-object.js';
import { FIRST_USER_OID } from '../../../agent/engines/postgresql/sql/views.js';
import type { Instance, Lock } from '../../../agent/observation/types.js';
import { isProcess, type Node, type Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { isAtRest } from '../distributed/at-rest.js';
import { mayHavePrepared } from '../distributed/two-phase.js';
import { isCoordinator, segmentOf } from './sessions.js';

/** Greenplum 6 puts the coordinator's start time before the distributed transaction's number. */
const DISTRIBUTED_GID = /^(?:\d+-)?0*(\d+)$/;

/**
 * Greenplum's detector calls a wait for such a lock a solid edge. It knows which relation locks will be kept;
 * where we lack its word, those on users' tables are, and those on catalogs and indexes may go sooner.
 */
function lastsToTheEnd(lock: Lock): boolean {
  if (lock.type !== 'relation') return lock.type === 'transactionid';
  const { kind, ids } = lockObjectOf(lock);
  return lock.heldToEnd ?? ((ids.relation ?? 0) >= FIRST_USER_OID && kind !== 'index');
}

/**
 * Who must go on before `holder` gives up a lock. Only the coordinator backend ends a distributed transaction,
 * and it needs all of its executors for that, whatever the one with the lock is doing.
 */
export function keeperOf(graph: WaitGraph, holder: Process, lock: Lock): Node {
  if (!isProcess(holder)) return committerOf(graph, holder) ?? holder;
  // An executor at rest has no wait of its own, so it can stay in the chain and point there itself.
  const isBusyExecutor = holder.backend.session !== null && !isAtRest(graph, holder);
  return (isBusyExecutor && lastsToTheEnd(lock) && holder.owner) || holder;
}

const transactionsOf = onceFor(({ locks }: Instance) => {
  const own = locks.filter(({ type, granted }) => type === 'distributed xid' && granted);
  return new Map(own.map((lock) => [lockObjectOf(lock).ids.transactionid, lock.pid]));
});

/** The coordinator backend whose two-phase commit has prepared this part, if it is still at it. */
function committerOf(graph: WaitGraph, part: Node): Node | undefined {
  const [, number] = DISTRIBUTED_GID.exec(part.prepared?.gid ?? '') ?? [];
  const instance = segmentOf(graph, part.instance, -1);
  if (!number || !instance) return undefined;
  const pid = transactionsOf(instance).get(Number(number));
  const committer = pid ? graph.process(instance, pid) : undefined;
  // The numbers begin again when the coordinator restarts, and a part from before then is nobody's.
  return committer && isCoordinator(committer) && mayHavePrepared(committer, part) ? committer : undefined;
}
