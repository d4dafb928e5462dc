import { isIdle, type Instance, type Lock } from '../../../agent/observation/types.js';
import { ageOf } from '../../graph/describe.js';
import type { Node } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { isAtRest } from '../distributed/at-rest.js';
import { isCoordinator, segmentOf } from './sessions.js';

const FIRST_USER_OBJECT_ID = 16384;
/** Greenplum 6 puts the coordinator's start time before the distributed transaction's number. */
const DISTRIBUTED_GID = /^(?:\d+-)?0*(\d+)$/;
/** Segments are read after the coordinator, so an age on one can be greater by this much. */
const READ_LAG_MILLIS = 5000;

/**
 * Greenplum's detector calls a wait for such a lock a solid edge. It knows which relation locks will be kept;
 * where we lack its word, those on users' tables are, and those on catalogs and indexes may go sooner.
 */
export function lastsToTheEnd({ type, tag, object, heldToEnd }: Lock): boolean {
  if (type !== 'relation') return type === 'transactionid';
  return heldToEnd ?? (Number(tag.split('/')[2]) >= FIRST_USER_OBJECT_ID && !object.startsWith('index '));
}

/**
 * Who must go on before `holder` gives up a lock. Only the coordinator backend ends a distributed transaction,
 * and it needs all of its executors for that, whatever the one with the lock is doing.
 */
export function keeperOf(graph: WaitGraph, holder: Node, lock: Lock): Node {
  if (holder.kind === 'prepared') return committerOf(graph, holder) ?? holder;
  // An executor at rest has no wait of its own, so it can stay in the chain and point there itself.
  const isBusyExecutor = holder.backend!.session !== null && !isAtRest(graph, holder);
  return (isBusyExecutor && lastsToTheEnd(lock) && holder.owner) || holder;
}

const transactionsOf = new WeakMap<Instance, Map<string, number | null>>();

/** The coordinator backend whose two-phase commit has prepared this part, if it is still at it. */
function committerOf(graph: WaitGraph, part: Node): Node | undefined {
  const [, number] = DISTRIBUTED_GID.exec(part.prepared?.gid ?? '') ?? [];
  const instance = segmentOf(graph, part.instance, -1);
  if (!number || !instance) return undefined;
  if (!transactionsOf.has(instance)) {
    const own = instance.locks.filter(({ type, granted }) => type === 'distributed xid' && granted);
    transactionsOf.set(instance, new Map(own.map(({ object, pid }) => [object.split(' ').at(-1)!, pid])));
  }
  const pid = transactionsOf.get(instance)!.get(number);
  const committer = pid ? graph.process(instance, pid) : undefined;
  if (!committer || !isCoordinator(committer) || isIdle(committer.backend!)) return undefined;
  // The numbers begin again when the coordinator restarts, and a part from before then is nobody's.
  const statementAge = ageOf(committer, committer.backend!.queryStartedAt) ?? Infinity;
  return ageOf(part, part.prepared!.preparedAt)! <= statementAge + READ_LAG_MILLIS ? committer : undefined;
}
