import { addTo, flat, groupBy, remember, type NonEmpty } from '../../agent/collections.js';
import {
  hasWait,
  isFrozen,
  isGroup,
  ownerOf,
  sessionKey,
  targetsOf,
  waitersAmong,
  type Node,
  type Waiting,
} from './node.js';
import { deadlocks, reachable, stuckNodes, type Deadlock, type Need, type NeedOf } from './reduce.js';

/** The shape of a finding, before any words. */
export interface FindingGraph {
  kind: 'deadlock' | 'blocked' | 'orphaned' | 'contended' | 'failing';
  roots: Node[];
  blocked: Waiting[];
  cycle: Waiting[];
  /** Roots that are only candidates for what some wait is on. They are listed, but never accused. */
  suspects: Node[];
  /** A spanning tree: each blocked node is under the one nearest the roots that it waits for. */
  behind: Map<Node, Waiting[]>;
}

/** The waits that stood still through both looks. No other may make a deadlock. */
export const everyEdge: NeedOf<Node> = ({ wait }) => (wait?.passing ? null : wait);
const holderEdges = (node: Node): Need<Node> | null =>
  everyEdge(node) && (node.wait?.queue ? { needs: 'all', on: node.wait.queue.holders } : node.wait);
const certainEdges: NeedOf<Node> = (node) => (node.wait?.queue?.certain ? everyEdge : holderEdges)(node);
const real = (nodes: Iterable<Node>): Node[] => [...nodes].filter((node) => !isGroup(node));

/** Cycles of holders come first, so that those who merely queue between two deadlocked holders are not accused. */
function findDeadlocks(
  nodes: Node[],
  queueEdges: NeedOf<Node>,
): { members: Node[]; cycle: Waiting[]; edges: NeedOf<Node> }[] {
  const hard = deadlocks(nodes, holderEdges, isGroup);
  const hasQueue = nodes.some(({ wait }) => wait?.queue);
  const taken = new Set(hasQueue ? real(hard.flatMap(({ members }) => members)) : []);
  const soft = deadlocks(hasQueue ? nodes.filter((node) => !taken.has(node)) : [], queueEdges, isGroup);
  const describe =
    (edges: NeedOf<Node>) =>
    ({ members, cycle }: Deadlock<Node>) => ({
      members: real(members),
      cycle: cycle.filter(hasWait),
      edges,
    });
  return [...hard.map(describe(holderEdges)), ...soft.map(describe(queueEdges))];
}

/** Waiters whose place in a queue is a guess that a cycle or a root depends on; those in cycles first. */
export function doubtfulWaiters(nodes: Node[]): Node[] {
  const isGuess = (node: Node): boolean =>
    node.wait?.queue?.certain === false && node.wait.queue.ahead.length > 0;
  const suspected = findDeadlocks(nodes, everyEdge).filter(({ edges }) => edges !== holderEdges);
  return [
    ...new Set([
      ...suspected.flatMap(({ cycle }) => cycle.filter(isGuess)),
      ...nodes.filter((node) => node.wait?.queue?.worthConfirming),
      ...suspected.flatMap(({ members }) => members.filter(isGuess)),
    ]),
  ];
}

export function findingsIn(nodes: Node[]): FindingGraph[] {
  const waitersOf = waitersAmong(nodes);
  /** The distributed session that all of these are part of, if there is one. A missing peer is part of its waiters'. */
  const queries = new Map<Node[], string | undefined>();
  const queryOf = (members: Node[]): string | undefined => remember(queries, members, findQuery);
  const findQuery = (members: Node[]): string | undefined => {
    const waitersOfGone = (peer: Node): Node[] =>
      real(reachable([peer], (hop) => (hop.backend ? [] : waitersOf(hop)))).slice(1);
    const sessions = new Set<string>();
    const add = (node: Node): unknown => sessions.add(sessionKey(node));
    members.forEach((member) => (member.gone ? waitersOfGone(member).forEach(add) : add(member)));
    const [session, other] = sessions;
    return other === undefined && session ? session : undefined;
  };
  // A query hangs in the same way on every segment, and has one cure.
  const byQuery = <T>(parts: T[], membersOf: (part: T) => Node[]): NonEmpty<T>[] => [
    ...groupBy(parts, (part) => queryOf(membersOf(part)) ?? part).values(),
  ];

  const cycles = findDeadlocks(nodes, certainEdges);
  const gone = nodes.filter((node) => node.gone);
  const orphans = stuckNodes(gone.length > 0 ? nodes : [], everyEdge, (node) => node.gone ?? false);
  const deadlockedQueries = new Set(cycles.flatMap(({ members }) => queryOf(members) ?? []));
  const hungQueries = new Set([
    ...deadlockedQueries,
    ...gone.flatMap((peer) => real(waitersOf(peer).filter((node) => orphans.has(node))).map(sessionKey)),
  ]);
  // A query with one part that never ends does not end, though its other parts may still move.
  const isHung = (node: Node): boolean => hungQueries.has(sessionKey(node));
  const stuck = stuckNodes(
    cycles.length > 0 || gone.length > 0 ? nodes.filter((node) => !isHung(node)) : [],
    everyEdge,
    (node) => node.gone ?? isHung(node),
  );
  // Whoever has only just joined a queue behind these will not get through either.
  const hasJoined = (node: Waiting): boolean =>
    node.wait.passing ?? (isGroup(node) && node.wait.needs === 'all');
  const isStuck = (waiter: Waiting): boolean => isHung(waiter) || stuck.has(waiter) || hasJoined(waiter);
  const stuckWaitersOf = (node: Node): Waiting[] => waitersOf(node).filter(isStuck);

  const findings = byQuery(cycles, ({ members }) => members).map((same) =>
    grow('deadlock', flat(same.map(({ members }) => members)), same[0].cycle, waitersOf, isStuck),
  );
  // While one executor waits for a lock, the others of its query that still work are not why it is stuck.
  const lockedOut = new Set(nodes.filter((node) => node.wait?.kind === 'lock').map(ownerOf));
  const isBystander = (node: Node): boolean =>
    (node.owner !== undefined || waitersOf(node).every(({ wait }) => wait.delegated === 'to workers')) &&
    lockedOut.has(ownerOf(node)) &&
    !node.contended &&
    !isFrozen(node);
  const ends = nodes.filter((node) => !node.wait && waitersOf(node).length > 0 && !isBystander(node));
  const rootsOf = (some: Node[], next: (node: Node) => Node[]): Node[][] =>
    byQuery(joinedByWaiters(some, next), (roots) => roots).map((same) => same.flat());
  const missing = ends.filter((node) => node.gone && !deadlockedQueries.has(queryOf([node]) ?? ''));
  for (const roots of rootsOf(missing, stuckWaitersOf))
    findings.push(grow('orphaned', roots, [], stuckWaitersOf));

  // A distributed statement waits on several instances at once. If it hangs on one, a holder on another is not why.
  const present = ends.filter((node) => !node.gone);
  const doomed = new Set(
    (present.length > 0 ? findings : [])
      .flatMap(({ roots, blocked }) => [...roots, ...blocked])
      .filter(sessionKey)
      .map(ownerOf),
  );
  const freeableWaitersOf = (node: Node): Waiting[] =>
    waitersOf(node).filter((waiter) => !doomed.has(ownerOf(waiter)));
  const isOnlyALink = ({ wait, contended }: Waiting): boolean => !!wait.atRest && !!contended;
  for (const roots of rootsOf(present, freeableWaitersOf)) {
    const finding = grow('blocked', roots, [], roots.some(isFrozen) ? waitersOf : freeableWaitersOf);
    if (finding.blocked.every(isOnlyALink)) continue;
    // A query that waits for its own busy processes is just running, though one of them may have stopped.
    const stopped = roots.filter((root) => isFrozen(root) || root.isFaulty);
    if (!isJustRunning(finding)) findings.push(finding);
    else if (stopped.length > 0) findings.push(grow('blocked', stopped, [], waitersOf));
  }
  return findings.filter(({ kind, blocked }) => kind === 'deadlock' || blocked.length > 0);
}

function isJustRunning({ roots, blocked }: FindingGraph): boolean {
  const processes = [...roots, ...blocked].filter((node) => node.backend ?? node.pooled);
  // An executor that is idle here has only just finished.
  const isBusy = ({ activity, owner }: Node): boolean =>
    activity === 'working' ||
    activity === 'unseen' ||
    (owner !== undefined && activity !== 'sleeping' && activity !== 'stopped' && activity !== 'in I/O');
  const sessions = new Set(processes.map((node) => node.session ?? ownerOf(node)));
  const isOneRequest = sessions.size === 1 || blocked.every(({ wait }) => wait.delegated);
  return isOneRequest && roots.some(isBusy);
}

/** Roots that share a waiter make one finding, which keeps the output linear. */
function joinedByWaiters(ends: Node[], waitersOf: (node: Node) => Node[]): Node[][] {
  const unclaimed = reachable(ends, waitersOf);
  const isEnd = new Set(ends);
  return ends.flatMap((end) => {
    if (!unclaimed.has(end)) return [];
    const component = reachable([end], (node) =>
      [...waitersOf(node), ...targetsOf(node)].filter((other) => unclaimed.has(other)),
    );
    for (const node of component) unclaimed.delete(node);
    return [[...component].filter((node) => isEnd.has(node))];
  });
}

/** A queue that moves clears by itself, so it comes after the roots that stay, however many are in it. */
const moves = ({ passingHolders }: Node): number => Number(passingHolders !== undefined);

function grow(
  kind: FindingGraph['kind'],
  roots: Node[],
  cycle: Waiting[],
  waitersOf: (node: Node) => Waiting[],
  belongs: (waiter: Waiting) => boolean = () => true,
): FindingGraph {
  const seen = new Set(roots);
  const order = [...roots];
  const behind = new Map<Node, Waiting[]>();
  const hops: Node[] = [];
  const add = (parent: Node, waiter: Waiting): void => {
    seen.add(waiter);
    (isGroup(waiter) ? hops : order).push(waiter);
    if (!isGroup(waiter)) addTo(behind, parent, waiter);
  };
  for (let next = 0, parent: Node | undefined; (parent = order[next++]);)
    for (let hop: Node | undefined = parent; hop; hop = hops.shift())
      for (let index = 0, waiters = waitersOf(hop), waiter; (waiter = waiters[index++]);)
        if (!seen.has(waiter) && belongs(waiter)) add(parent, waiter);
  const sizes = new Map<Node, number>();
  const sizeOf = (node: Node): number => sizes.get(node) ?? 1;
  const worstFirst = (a: Node, b: Node): number =>
    sizeOf(b) - sizeOf(a) || (b.wait?.waitedMillis ?? 0) - (a.wait?.waitedMillis ?? 0);
  for (const [node, children] of [...behind].reverse())
    sizes.set(
      node,
      children.sort(worstFirst).reduce((sum, child) => sum + sizeOf(child), 1),
    );
  return {
    kind,
    roots: kind === 'deadlock' ? roots : roots.toSorted((a, b) => moves(a) - moves(b) || worstFirst(a, b)),
    blocked: order.slice(roots.length).filter(hasWait),
    cycle,
    suspects:
      kind === 'blocked' ? roots.filter((root) => waitersOf(root).every(({ wait }) => wait.candidates)) : [],
    behind,
  };
}
