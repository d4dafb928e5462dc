/** The graph algorithms. None recurses, since a chain of waiters can be as long as max_connections. */

export interface Need<T> {
  needs: 'all' | 'any';
  on: readonly T[];
}

export type NeedOf<T> = (node: T) => Need<T> | null;

/** A node with the notes that the algorithms keep on it. With 20,000 processes, a map for each note is several times slower. */
interface Vertex<T> {
  node: T;
  need: Need<T> | null;
  /** Those within the scope. */
  targets: Vertex<T>[];
  waiters: Vertex<T>[] | undefined;
  /** How many more of its targets must proceed before it can. */
  missing: number;
  order: number;
  low: number;
  nextTarget: number;
  passedBy: Vertex<T> | undefined;
  cameFrom: Vertex<T> | undefined;
}

const UNSEEN = -1;

function verticesOf<T>(scope: Iterable<T>, needOf: NeedOf<T>): Vertex<T>[] {
  const byNode = new Map<T, Vertex<T>>();
  const none: Vertex<T>[] = [];
  for (const node of scope)
    byNode.set(node, {
      node,
      need: needOf(node),
      targets: none,
      waiters: undefined,
      missing: 0,
      order: UNSEEN,
      low: 0,
      nextTarget: 0,
      passedBy: undefined,
      cameFrom: undefined,
    });
  const vertices = [...byNode.values()];
  for (const vertex of vertices) {
    const targets = vertex.need?.on.map((target) => byNode.get(target)) ?? none;
    const isInside = (target?: Vertex<T>): target is Vertex<T> => target !== undefined;
    vertex.targets = targets.every(isInside) ? targets : targets.filter(isInside);
  }
  return vertices;
}

function stuckVertices<T>(
  scope: Iterable<T>,
  needOf: NeedOf<T>,
  isFrozen?: (node: T) => boolean,
): Vertex<T>[] {
  const vertices = verticesOf(scope, needOf);
  for (const vertex of vertices) {
    const { node, need, targets } = vertex;
    if (!need) vertex.missing = Number(isFrozen?.(node) ?? false);
    else if (need.needs === 'all') vertex.missing = targets.length;
    else vertex.missing = Number(targets.length > 0 && targets.length === need.on.length);
    for (const target of targets)
      if (target.waiters) target.waiters.push(vertex);
      else target.waiters = [vertex];
  }
  const free = vertices.filter(({ missing }) => missing === 0);
  for (const { waiters } of free)
    for (const waiter of waiters ?? []) if (--waiter.missing === 0) free.push(waiter);
  return vertices.filter(({ missing }) => missing > 0);
}

/**
 * The nodes that can never proceed, in time linear in nodes and edges.
 * Whatever is outside `scope` proceeds, and so does a node that waits for nothing, unless `isFrozen`.
 */
export const stuckNodes = <T>(
  scope: Iterable<T>,
  needOf: NeedOf<T>,
  isFrozen?: (node: T) => boolean,
): Set<T> => new Set(stuckVertices(scope, needOf, isFrozen).map(({ node }) => node));

/** Strongly connected components that stay stuck when everything outside them proceeds. */
export function deadlocks<T>(scope: Iterable<T>, needOf: NeedOf<T>): T[][] {
  const found: T[][] = [];
  const scopes = [scope];
  for (const nodes of scopes)
    for (const component of components(stuckVertices(nodes, needOf))) {
      const [{ low, targets }] = component as [Vertex<T>];
      if (!targets.some((target) => target.low === low)) continue;
      // Only an any-wait that leaves the component can free part of it; what remains is judged again.
      const isOpen = component.some(
        (member) => member.need?.needs === 'any' && member.targets.some((target) => target.low !== low),
      );
      (isOpen ? scopes : found).push(component.map(({ node }) => node));
    }
  return found;
}

/** Tarjan's strongly connected components. Each leaves its members with one `low`, which no other vertex has. */
function components<T>(stuck: Vertex<T>[]): Vertex<T>[][] {
  const [found, open, path]: [Vertex<T>[][], Vertex<T>[], Vertex<T>[]] = [[], [], []];
  const enter = (vertex: Vertex<T>): void => {
    vertex.low = vertex.order = open.push(vertex) - 1;
    path.push(vertex);
  };
  for (const start of stuck) {
    if (start.order === UNSEEN) enter(start);
    for (let vertex; (vertex = path.at(-1));) {
      const target = vertex.targets[vertex.nextTarget++];
      if (target) {
        if (target.order !== UNSEEN) vertex.low = Math.min(vertex.low, target.order);
        else if (target.missing > 0) enter(target);
        continue;
      }
      path.pop();
      const parent = path.at(-1);
      if (parent && vertex.low < vertex.order) parent.low = Math.min(parent.low, vertex.low);
      else {
        const component = open.splice(vertex.order);
        const mark = stuck.length + found.push(component);
        for (const member of component) member.low = member.order = mark;
      }
    }
  }
  return found;
}

/** The starts and all that `next` leads to, nearest first. */
export function reachable<T>(starts: Iterable<T>, next: (node: T) => Iterable<T>): Set<T> {
  const seen = new Set(starts);
  for (const node of seen) for (const other of next(node)) seen.add(other);
  return seen;
}

/** Searching from every member is quadratic, so past this many steps the shortest so far stands. */
const CYCLE_SEARCH_STEPS = 200_000;

/** A shortest cycle in a strongly connected set. Transparent nodes are passed through and not counted. */
export function shortestCycle<T>(members: T[], needOf: NeedOf<T>, isTransparent: (node: T) => boolean): T[] {
  const vertices = verticesOf(members, needOf);
  let best: T[] | undefined;
  let steps = 0;
  const cycleThrough = (start: Vertex<T>): T[] | undefined => {
    const queue = [start];
    for (const vertex of queue) {
      const hops = [vertex];
      for (const hop of hops) {
        for (const target of hop.targets) {
          steps++;
          if (target === start) {
            const cycle = [];
            for (let last = vertex; last !== start; last = last.cameFrom ?? start) cycle.push(last.node);
            return [start.node, ...cycle.reverse()];
          }
          if (target.passedBy === start) continue;
          target.passedBy = start;
          target.cameFrom = vertex;
          (isTransparent(target.node) ? hops : queue).push(target);
        }
      }
    }
    return undefined;
  };
  for (const start of vertices) {
    if (steps > CYCLE_SEARCH_STEPS && best) break;
    const cycle = isTransparent(start.node) ? undefined : cycleThrough(start);
    if (cycle && (!best || cycle.length < best.length)) best = cycle;
  }
  return best ?? [];
}
