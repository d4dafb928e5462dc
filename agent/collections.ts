export function remember<K, V>(cache: Map<K, V>, key: K, create: () => V): V {
  if (!cache.has(key)) cache.set(key, create());
  return cache.get(key) as V;
}

export type NonEmpty<T> = [T, ...T[]];

export const isNonEmpty = <T>(items: T[]): items is NonEmpty<T> => items.length > 0;

export function groupBy<K, V>(items: Iterable<V>, keyOf: (item: V) => K): Map<K, NonEmpty<V>> {
  const groups = new Map<K, NonEmpty<V>>();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

export const distinct = <T>(items: Iterable<T>): T[] => [...new Set(items)];

/** Unlike `Math.max(...list)`, has no limit on the length. */
export const largest = (numbers: number[]): number => numbers.reduce((a, b) => Math.max(a, b), 0);
