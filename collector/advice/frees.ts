import { distinct, groupBy, remember } from '../../agent/collections.js';
import { hostPidOf, type Lock } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { holdsAdvisoryLock, lockKindOf, wantedKindOf } from '../engines/locks.js';
import { ruleOf } from '../engines/wait-kinds.js';
import { locksOf } from '../graph/claims.js';
import { queuedClientsOf, sessionsOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import {
  isClientSession,
  isFrozen,
  isGroup,
  isProcess,
  isWaiter,
  ownerOf,
  targetsOf,
  type Node,
  type Process,
  type Wait,
} from '../graph/node.js';
import { reachable, stuckNodes, type Need } from '../graph/reduce.js';

/** What a remedy does to the graph. */
export interface Change {
  terminated?: Node[];
  cancelled?: Node[];
  /** They run again, but keep what they hold. */
  resumed?: Node[];
}

export interface Freed {
  /** How many other sessions go on, with nothing more from any client. */
  frees: number;
  /** How many more go on if those ahead of them commit, and nobody unseen is in their way. */
  mayFree: number;
  /** Some of those who wait are the server's own processes, which are no sessions. */
  countsServerProcesses?: true;
}

/** A waiter needs its target to go on, to end its transaction, or to give up an advisory lock. */
type Demand = 'progress' | 'commit' | 'unlock';
interface Goal {
  node: Node;
  demand: Demand;
}

/** Ending one candidate frees the waiter only by luck. */
const needsOf = ({ candidates, needs }: Wait): Wait['needs'] => (candidates ? 'all' : needs);

function demandOf(waiter: Node): Demand {
  if (ruleOf(waiter)?.endsOn === 'progress') return 'progress';
  return wantedKindOf(waiter) === 'advisory' ? 'unlock' : 'commit';
}

export function freedBy(finding: FindingGraph, change: Change): Freed {
  const ended = new Set([...(change.terminated ?? []), ...(change.cancelled ?? [])]);
  const waiters = (finding.kind === 'deadlock' ? finding.roots : [])
    .concat(finding.blocked)
    .filter((node) => isWaiter(node) && !(node.backend && ended.has(ownerOf(node))));
  const others = waiters.filter(
    (node) => node.backend && hostPidOf(node.backend) !== node.instance.postmaster?.pid,
  );
  const queued = queuedClientsOf(waiters);
  const sessions = sessionsOf(others);
  const most = sessions.length + queued.length;
  const goingOn = (some: Node[], isStrict: boolean): Node[] => {
    if (some.length === 0) return [];
    const stuck = new Set(stuckAmong(finding, some, change, isStrict).map(ownerOf));
    return distinct(some.map(ownerOf)).filter((session) => !stuck.has(session));
  };
  const frees = goingOn(others, true).length + admitted(queued, change);
  return {
    frees,
    mayFree: frees === most ? 0 : Math.max(0, goingOn([...others, ...queued], false).length - frees),
    ...(!sessions.every(isClientSession) && { countsServerProcesses: true }),
  };
}

/** Each connection that is given up lets one queued client in. Nothing says how long that one keeps it. */
function admitted(queued: Node[], { terminated = [], cancelled = [], resumed = [] }: Change): number {
  const released = new Set([...terminated, ...cancelled.filter(({ ignoresCancel }) => !ignoresCancel)]);
  let total = 0;
  for (const [pool, { length }] of groupBy(queued, (client) => targetsOf(client)[0]!))
    total += resumed.includes(pool)
      ? 1
      : Math.min(length, targetsOf(pool).filter((holder) => released.delete(holder)).length);
  return total;
}

/** Reduces the graph again with the change made, and every other root where it is. */
function stuckAmong(
  finding: FindingGraph,
  waiters: Node[],
  { terminated = [], cancelled = [], resumed = [] }: Change,
  isStrict: boolean,
): Node[] {
  const ended = new Set([...terminated, ...cancelled]);
  const [survivors, running] = [new Set(cancelled), new Set(resumed)];
  const behindFirstInLine = rowHolders(finding);
  const roots = new Set(finding.roots);
  const goals: Record<Demand, Map<Node, Goal>> = {
    progress: new Map(),
    commit: new Map(),
    unlock: new Map(),
  };
  const goal = (demand: Demand) => (node: Node) => remember(goals[demand], node, () => ({ node, demand }));
  const isOut = (node: Node): boolean => ended.has(node) || ended.has(ownerOf(node));

  const needOf = ({ node, demand }: Goal): Need<Goal> | 'never' => {
    const met: Need<Goal> = { needs: 'all', on: [] };
    if (isOut(node)) return survivors.has(node) && outlivesCancel(node, demand, isStrict) ? 'never' : met;
    if (isGroup(node) && node.wait) return { needs: needsOf(node.wait), on: node.wait.on.map(goal(demand)) };
    if (demand !== 'progress' && isProcess(node)) {
      if (isStrict && !letsGo(node, demand)) return 'never';
      if (!node.wait && !node.owner && !running.has(node)) return 'never';
      return {
        needs: 'all',
        on: [node, ownerOf(node)].filter((part) => part === node || part.wait).map(goal('progress')),
      };
    }
    const { wait } = node;
    if (!wait)
      return running.has(node) || (node.owner && !roots.has(node) && !isFrozen(node)) ? met : 'never';
    if (isStrict && wait.enough) return { needs: 'all', on: wait.enough.map(goal(demandOf(node))) };
    const on = [
      ...wait.on,
      ...behindFirstInLine(node),
      ...(wait.later ?? []),
      ...(isStrict ? (wait.perhaps ?? []) : []),
    ];
    return { needs: needsOf(wait), on: on.map(goal(demandOf(node))) };
  };

  const needs = new Map<Goal, Need<Goal> | null>();
  const scope = reachable(waiters.map(goal('progress')), (one) => {
    const need = needOf(one);
    needs.set(one, need === 'never' ? null : need);
    return need === 'never' ? [] : need.on;
  });
  const stuck = stuckNodes(
    scope,
    (one) => needs.get(one)!,
    () => true,
  );
  return waiters.filter((node) => stuck.has(goal('progress')(node)));
}

function outlivesCancel(node: Node, demand: Demand, isStrict: boolean): boolean {
  if (demand === 'progress' || !isProcess(node) || !node.contended) return false;
  if (demand === 'unlock' && holdsAdvisoryLock(node)) return isStrict;
  return rulesOf(node.instance).commands.effectOf(node).keepsLocks ?? false;
}

/** A session that gets its lock inside a transaction block keeps all that it holds, until its client says more. */
function letsGo(node: Process, demand: Demand): boolean {
  const session = ownerOf(node);
  const commitsByItself = (one: Process): boolean => rulesOf(one.instance).statements.commitsByItself(one);
  const { statements } = rulesOf(session.instance);
  if (demand === 'unlock' && (holdsAdvisoryLock(node) || !statements.takesOnlyTransactionLocks(session)))
    return false;
  return (
    session.wait?.kind === 'standby' ||
    commitsByItself(session) ||
    (session.caller !== undefined && commitsByItself(session.caller))
  );
}

/** Whoever gets the first place in a row's queue next waits for the same transactions. */
function rowHolders(finding: FindingGraph): (node: Node) => readonly Node[] {
  const placeInLine = (node: Node): Lock | undefined =>
    locksOf(node).find((lock) => lockKindOf(node, lock) === 'row queue');
  const rowOf = (node: Node): string => `${node.instance.server} ${placeInLine(node)?.tag}`;
  const firstInLine = new Map(
    [...finding.roots, ...finding.blocked]
      .filter((node) => placeInLine(node)?.granted)
      .map((node) => [rowOf(node), node]),
  );
  return (node) => {
    const isKnown = node.backend?.rowLockers?.some(({ mode }) => mode !== 'unknown');
    if (isKnown || placeInLine(node)?.granted !== false) return [];
    return firstInLine.get(rowOf(node))?.wait?.on.filter((target) => target !== node) ?? [];
  };
}
