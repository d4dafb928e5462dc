/** A statement that gets its lock may have only begun. These may hold it up next, so no remedy counts it as freed for certain. */
import { isRestrictive, MODE } from '../../../agent/engines/mariadb/lock-modes.js';
import { isInnodbLock } from '../../../agent/engines/mariadb/lock-object.js';
import type { Instance } from '../../../agent/observation/types.js';
import { locksOf, wantedLock } from '../../graph/claims.js';
import type { Claim } from '../../graph/lock-owners.js';
import { isClientSession, isProcess, type Node, type Process } from '../../graph/node.js';
import { hasMovedOn } from '../../graph/queues.js';
import { inSameTransaction, type WaitGraph } from '../../graph/wait-graph.js';
import { possibleLockers } from './possible-holders.js';
import { statementOf } from './statements.js';

interface Obstacles {
  /** The lasting transactions that have rows. */
  writers: Node[];
  /** The writers that do not wait to insert. */
  gapLockers: Node[];
  /** Those who wait to insert. Any of them may have locked a gap first, or get one when the holder of its key rolls back. */
  inserters: Node[];
  /** The lasting transactions and statements, which may have any table. */
  users: Node[];
  backups: Node[];
  /** One session that may have run LOCK TABLES unseen. */
  locker: Node[];
}

const isForInsert = (type: string | undefined): boolean => type === 'gap' || type === 'unique key';
const waitsToInsert = (node: Process): boolean => isForInsert(wantedLock(node)?.type);

function obstaclesOf(graph: WaitGraph, instance: Instance): Obstacles {
  const { rowLockers = [], mayHaveLockedTables, listsHolders } = instance.mariadb ?? {};
  const sessions = graph.processesOf(instance);
  const writers = rowLockers.flatMap((pid) => graph.process(instance, pid) ?? []).filter(inSameTransaction);
  return {
    writers,
    gapLockers: writers.filter((node) => !waitsToInsert(node)),
    inserters: sessions.filter(waitsToInsert),
    users: sessions.filter(
      (node) => isClientSession(node) && node.backend.state !== 'idle' && !hasMovedOn(node),
    ),
    backups: sessions.filter((node) =>
      locksOf(node).some(({ type, granted, mode }) => type === 'backup' && granted && isRestrictive(mode)),
    ),
    locker: mayHaveLockedTables && !listsHolders ? possibleLockers(sessions).slice(0, 1) : [],
  };
}

const obstaclesOn = (graph: WaitGraph): Map<Instance, Obstacles> =>
  new Map(graph.now.instances.filter(({ mariadb }) => mariadb).map((one) => [one, obstaclesOf(graph, one)]));

/** For one lock, with its waiters in the order of their arrival. */
export function laterObstacles(
  graph: WaitGraph,
  waiters: Claim[],
  holders: Claim[],
): (waiter: Claim) => Node[] {
  const {
    lock: { tag, type },
    node: { instance },
  } = waiters[0]!;
  const group = (key: string, nodes: Node[]): Node[] =>
    nodes.length > 0
      ? [graph.group(instance, key, 'those who may be in its way next', 'all', () => nodes)]
      : [];
  const { writers, gapLockers, inserters, users, backups, locker } = graph.derive(obstaclesOn).get(instance)!;
  // Nobody waits to lock a gap, and InnoDB lists only the locks that came before the insert's.
  if (isForInsert(type))
    return ({ node }) => [
      ...group('gap lockers', gapLockers),
      ...group('inserters', inserters.some((other) => other !== node) ? inserters : []),
    ];
  if (isInnodbLock({ type }) || type === 'user lock') return () => [];
  const everyday = waiters
    .filter(({ lock }) => !isRestrictive(lock.mode))
    .map(({ node }) => node)
    .filter(isProcess);
  const rivals = everyday.filter((node) => statementOf(node).locksRows);
  const first = waiters.find(({ lock }) => isRestrictive(lock.mode));
  return (waiter) => {
    const { locksRows, upgrades, writes, isDefinition, verb } = statementOf(waiter.node as Process);
    const next = [...locker];
    if (locksRows)
      next.push(...group('writers', writers), ...group(`rivals/${tag}`, rivals.length > 1 ? rivals : []));
    // It has yet to ask for its exclusive lock, and those who are let in beside it will then be in its way.
    if (upgrades && (waiter.lock.mode === MODE.SU || waiter !== first))
      next.push(...holders.map(({ node }) => node), ...group(`everyday/${tag}`, everyday));
    // Behind the backup lock, it has not asked for its table yet.
    if (type === 'backup' && isDefinition)
      next.push(...users.filter((node) => node !== waiter.node && wantedLock(node)?.tag !== tag));
    if (writes || isDefinition || verb === 'lock') next.push(...backups);
    return next;
  };
}
