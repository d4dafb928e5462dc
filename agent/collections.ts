export function remember<K, V>(
  cache: Pick<Map<K, V>, 'get' | 'has'> & { set(key: K, value: V): unknown },
  key: K,
  create: (key: K) => V,
): V {
  let value = cache.get(key);
  if (value === undefined && !cache.has(key)) cache.set(key, (value = create(key)));
  return value as V;
}

/** Works a value out once for each object, and keeps it for as long as that lives. */
export function onceFor<K extends object, V>(create: (key: K) => V): (key: K) => V {
  const known = new WeakMap<K, V>();
  return (key) => remember(known, key, create);
}

type Level = Map<unknown, unknown>;
const newLevel = (): Level => new Map();
const VALUE = Symbol();

/** Remembers by a key of several parts, which is much quicker than joining them into a text. */
export class Memo<V> {
  private readonly root = newLevel();

  of(parts: unknown[], create: () => V): V {
    let level = this.root;
    for (let index = 0; index < parts.length; index++)
      level = (level.get(parts[index]) ?? remember(level, parts[index], newLevel)) as Level;
    return (level.get(VALUE) ?? remember(level, VALUE, create)) as V;
  }
}

export type NonEmpty<T> = [T, ...T[]];

export const isNonEmpty = <T>(items: T[]): items is NonEmpty<T> => items.length > 0;

export function addTo<K, V>(groups: Map<K, V[]>, key: K, item: V): void {
  const group = groups.get(key);
  if (group) group.push(item);
  else groups.set(key, [item]);
}

export function groupBy<K, V>(items: Iterable<V>, keyOf: (item: V) => K): Map<K, NonEmpty<V>> {
  const groups = new Map<K, NonEmpty<V>>();
  // Neighbours mostly have the same key, which then needs no look-up.
  let lastKey: K | undefined;
  let last: NonEmpty<V> | undefined;
  (Array.isArray(items) ? (items as V[]) : [...items]).forEach((item) => {
    const key = keyOf(item);
    if (key !== lastKey || !last) last = groups.get((lastKey = key));
    if (last) last.push(item);
    else groups.set(key, (last = [item]));
  });
  return groups;
}

/** The groups, the largest first. */
export const largestGroups = <K, V>(items: Iterable<V>, keyOf: (item: V) => K): [K, NonEmpty<V>][] =>
  [...groupBy(items, keyOf)].sort(([, a], [, b]) => b.length - a.length);

export const distinct = <T>(items: Iterable<T>): T[] => [...new Set(items)];

/** Unlike `Math.max(...list)`, has no limit on the length. */
export const largest = (numbers: number[]): number => numbers.reduce((a, b) => Math.max(a, b), 0);

/** For long lists, which `flat` and `flatMap` copy many times more slowly. */
export function flat<T>(lists: (readonly T[])[]): T[] {
  const all: T[] = [];
  const add = (item: T): number => all.push(item);
  for (const list of lists) list.forEach(add);
  return all;
}
