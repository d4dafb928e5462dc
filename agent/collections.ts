export function remember<K, V>(cache: Map<K, V>, key: K, create: () => V): V {
  if (!cache.has(key)) cache.set(key, create());
  return cache.get(key) as V;
}

export function groupBy<K, V>(items: Iterable<V>, keyOf: (item: V) => K): Map<K, V[]> {
  const groups = new Map<K, V[]>();
  for (const item of items) remember(groups, keyOf(item), () => []).push(item);
  return groups;
}

export const distinct = <T>(items: Iterable<T>): T[] => [...new Set(items)];

/** Unlike `Math.max(...list)`, has no limit on the length. */
export const largest = (numbers: number[]): number => numbers.reduce((a, b) => Math.max(a, b), 0);
