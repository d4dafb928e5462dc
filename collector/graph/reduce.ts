import { remember } from '../../agent/collections.js';

/** The graph algorithms. None recurses, since a chain of waiters can be as long as max_connections. */

export interface Need<T> {
  needs: 'all' | 'any';
  on: readonly T[];
}

export type NeedOf<T> = (node: T) => Need<T> | null;

/**
 * The nodes that can never proceed, in time linear in nodes and edges.
 * Whatever is outside `scope` proceeds, and so does a node that waits for nothing, unless `isFrozen`.
 */
export function stuckNodes<T>(
  scope: Iterable<T>,
  needOf: NeedOf<T>,
  isFrozen?: (node: T) => boolean,
): Set<T> {
  const stuck = new Set(scope);
  const missing = new Map<T, number>();
  const waiters = new Map<T, T[]>();
  const free: T[] = [];
  for (const node of stuck) {
    const need = needOf(node);
    if (!need && isFrozen?.(node)) continue;
    const inside = need?.on.filter((target) => stuck.has(target)) ?? [];
    const count =
      need?.needs === 'any' ? Number(inside.length > 0 && inside.length === need.on.length) : inside.length;
    if (count === 0) free.push(node);
    missing.set(node, count);
    for (const target of inside) remember(waiters, target, () => []).push(node);
  }
  for (const node of free) {
    stuck.delete(node);
    for (const waiter of waiters.get(node) ?? []) {
      const left = missing.get(waiter)! - 1;
      missing.set(waiter, left);
      if (left === 0) free.push(waiter);
    }
  }
  return stuck;
}

/** Strongly connected components that stay stuck when everything outside them proceeds. */
export function deadlocks<T>(scope: Iterable<T>, needOf: NeedOf<T>): T[][] {
  const found: T[][] = [];
  const candidates = components(stuckNodes(scope, needOf), needOf);
  for (const component of candidates) {
    const stuck = stuckNodes(component, needOf);
    // Only an any-wait that leaves the component can free part of it; what remains is judged again.
    if (stuck.size === component.length) found.push(component);
    else for (const smaller of components(stuck, needOf)) candidates.push(smaller);
  }
  return found;
}

/** Tarjan's strongly connected components. */
function components<T>(scope: Set<T>, needOf: NeedOf<T>): T[][] {
  const found: T[][] = [];
  const order = new Map<T, number>();
  const open: T[] = [];
  const path: { node: T; targets: readonly T[]; next: number; low: number; openAt: number }[] = [];
  const enter = (node: T): void => {
    path.push({ node, targets: needOf(node)?.on ?? [], next: 0, low: order.size, openAt: open.length });
    order.set(node, order.size);
    open.push(node);
  };
  for (const start of scope) {
    if (!order.has(start)) enter(start);
    for (let frame = path.at(-1); frame; frame = path.at(-1)) {
      if (frame.next < frame.targets.length) {
        const target = frame.targets[frame.next++]!;
        if (order.has(target)) frame.low = Math.min(frame.low, order.get(target)!);
        else if (scope.has(target)) enter(target);
        continue;
      }
      path.pop();
      if (frame.low === order.get(frame.node)) {
        found.push(open.splice(frame.openAt));
        for (const node of found.at(-1)!) order.set(node, Infinity);
      } else {
        path.at(-1)!.low = Math.min(path.at(-1)!.low, frame.low);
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
  const inside = new Set(members);
  let best: T[] | undefined;
  let steps = 0;
  const cycleThrough = (start: T): T[] | undefined => {
    const cameFrom = new Map<T, T>();
    const passed = new Set<T>();
    const queue = [start];
    for (const node of queue) {
      const hops = [node];
      for (const hop of hops) {
        for (const target of needOf(hop)?.on ?? []) {
          steps++;
          if (target === start) {
            const cycle = [node];
            while (cycle.at(-1) !== start) cycle.push(cameFrom.get(cycle.at(-1)!)!);
            return cycle.reverse();
          }
          if (!inside.has(target) || passed.has(target)) continue;
          passed.add(target);
          cameFrom.set(target, node);
          (isTransparent(target) ? hops : queue).push(target);
        }
      }
    }
    return undefined;
  };
  for (const start of members) {
    if (steps > CYCLE_SEARCH_STEPS && best) break;
    const cycle = isTransparent(start) ? undefined : cycleThrough(start);
    if (cycle && (!best || cycle.length < best.length)) best = cycle;
  }
  return best ?? [];
}
