/** A statement that gets its metadata lock has only begun. These may hold it up next, so no remedy counts it as freed for certain. */
import { isRestrictive, MODE } from '../../../agent/engines/mariadb/lock-modes.js';
import { isInnodbLock } from '../../../agent/engines/mariadb/lock-object.js';
import type { Claim } from '../../graph/lock-owners.js';
import { isProcess, type Node, type Process } from '../../graph/node.js';
import { inSameTransaction, type WaitGraph } from '../../graph/wait-graph.js';
import { possibleLockers } from './possible-holders.js';
import { statementOf } from './statements.js';

/** For each server: the lasting transactions that have rows, and one session that may have run LOCK TABLES unseen. */
const obstaclesOn = (graph: WaitGraph): Map<string, { writers: Node[]; locker: Node[] }> =>
  new Map(
    graph.now.instances.map((instance) => {
      const { rowLockers = [], mayHaveLockedTables, listsHolders } = instance.mariadb ?? {};
      const writers = rowLockers
        .flatMap((pid) => graph.process(instance, pid) ?? [])
        .filter(inSameTransaction);
      const lockers =
        mayHaveLockedTables && !listsHolders ? possibleLockers(graph.processesOf(instance)) : [];
      return [instance.server, { writers, locker: lockers.slice(0, 1) }];
    }),
  );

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
  if (isInnodbLock({ type }) || type === 'user lock') return () => [];
  const { writers, locker } = graph.derive(obstaclesOn).get(instance.server)!;
  const group = (key: string, nodes: Node[]): Node[] =>
    nodes.length > 0
      ? [graph.group(instance, key, 'those who may be in its way next', 'all', () => nodes)]
      : [];
  const everyday = waiters
    .filter(({ lock }) => !isRestrictive(lock.mode))
    .map(({ node }) => node)
    .filter(isProcess);
  const rivals = everyday.filter((node) => statementOf(node).locksRows);
  const first = waiters.find(({ lock }) => isRestrictive(lock.mode));
  return (waiter) => {
    const { locksRows, upgrades } = statementOf(waiter.node as Process);
    // It has yet to ask for its exclusive lock, and those who are let in beside it will then be in its way.
    const hasNotBegun = upgrades && (waiter.lock.mode === MODE.SU || waiter !== first);
    return [
      ...(locksRows
        ? [...group('writers', writers), ...group(`rivals/${tag}`, rivals.length > 1 ? rivals : [])]
        : []),
      ...(hasNotBegun ? [...holders.map(({ node }) => node), ...group(`everyday/${tag}`, everyday)] : []),
      ...locker,
    ];
  };
}
