/** The graph algorithms. None recurses, since a chain of waiters can be as long as max_connections. */
import { remember } from '../../agent/collections.js';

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
const NONE: never[] = [];

const isDefined = <T>(item: T | undefined): item is T => item !== undefined;

const vertexOf = <T>(node: T, need: Need<T> | null): Vertex<T> => ({
  node,
  need,
  targets: NONE,
  waiters: undefined,
  missing: 0,
  order: UNSEEN,
  low: 0,
  nextTarget: 0,
  passedBy: undefined,
  cameFrom: undefined,
});

function stuckVertices<T>(
  scope: Iterable<T>,
  needOf: NeedOf<T>,
  isFrozen?: (node: T) => boolean,
): Vertex<T>[] {
  const byNode = new Map<T, Vertex<T>>();
  const vertices = [...scope].map((node) => {
    const vertex = vertexOf(node, needOf(node));
    byNode.set(node, vertex);
    return vertex;
  });
  const lookUp = (node: T): Vertex<T> | undefined => byNode.get(node);
  const within = (list: readonly T[]): Vertex<T>[] => list.map(lookUp).filter(isDefined);
  // The processes of a slice share their list of targets.
  const lists = new Map<readonly T[], Vertex<T>[]>();
  vertices.forEach((vertex) => {
    const { node, need } = vertex;
    vertex.missing = Number(!need && (isFrozen?.(node) ?? false));
    if (!need) return;
    const targets = (vertex.targets = remember(lists, need.on, within));
    const frozen =
      isFrozen && targets.length < need.on.length
        ? need.on.filter((one) => !byNode.has(one) && isFrozen(one)).length
        : 0;
    const mayBeStuck = targets.length + frozen;
    vertex.missing =
      need.needs === 'all' ? mayBeStuck : Number(mayBeStuck > 0 && mayBeStuck === need.on.length);
  });
  const free = vertices.filter(({ missing }) => missing === 0);
  if (free.length === 0) return vertices;
  for (const vertex of vertices)
    for (const target of vertex.targets)
      if (target.waiters) target.waiters.push(vertex);
      else target.waiters = [vertex];
  for (const { waiters } of free)
    for (const waiter of waiters ?? []) if (--waiter.missing === 0) free.push(waiter);
  return vertices.filter(({ missing }) => missing > 0);
}

/**
 * The nodes that can never proceed, in time linear in nodes and edges.
 * Whatever is outside `scope` or waits for nothing proceeds, unless `isFrozen`.
 */
export const stuckNodes = <T>(
  scope: Iterable<T>,
  needOf: NeedOf<T>,
  isFrozen?: (node: T) => boolean,
): Set<T> => new Set(stuckVertices(scope, needOf, isFrozen).map(({ node }) => node));

export interface Deadlock<T> {
  members: T[];
  /** A shortest cycle among them. Transparent nodes are passed through and not counted. */
  cycle: T[];
}

/** Strongly connected components that stay stuck when everything outside them proceeds. */
export function deadlocks<T>(
  scope: Iterable<T>,
  needOf: NeedOf<T>,
  isTransparent: (node: T) => boolean = () => false,
): Deadlock<T>[] {
  const found: Deadlock<T>[] = [];
  const scopes = [scope];
  for (const nodes of scopes)
    for (const component of components(stuckVertices(nodes, needOf))) {
      const [{ low, targets }] = component as [Vertex<T>];
      if (!targets.some((target) => target.low === low)) continue;
      // Only an any-wait that leaves the component can free part of it; what remains is judged again.
      const isOutside = (target: Vertex<T>): boolean => target.low !== low;
      const isOpen = component.some(
        (member) => member.need?.needs === 'any' && member.targets.some(isOutside),
      );
      const members = component.map(({ node }) => node);
      if (isOpen) scopes.push(members);
      else found.push({ members, cycle: shortestCycle(component, isTransparent) });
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
export function reachable<T>(starts: Iterable<T>, next: (node: T) => readonly T[]): Set<T> {
  const seen = new Set(starts);
  const add = (node: T): unknown => seen.add(node);
  seen.forEach((node) => next(node).forEach(add));
  return seen;
}

/** Searching from every member is quadratic, so past this many steps the shortest so far stands. */
const CYCLE_SEARCH_STEPS = 20_000;

function shortestCycle<T>(vertices: Vertex<T>[], isTransparent: (node: T) => boolean): T[] {
  let best: T[] | undefined;
  let steps = 0;
  const cycleThrough = (start: Vertex<T>): T[] | undefined => {
    const [queue, hops]: [Vertex<T>[], Vertex<T>[]] = [[start], []];
    for (let next = 0, vertex; (vertex = queue[next++]);) {
      for (let hop: Vertex<T> | undefined = vertex; hop; hop = hops.shift()) {
        for (let index = 0, target; (target = hop.targets[index++]);) {
          if (target.low !== start.low) continue;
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
