type Edge = [from: number, to: number];

/** The waiters that are on a cycle in the answers of `pg_blocking_pids`, or between two. The answers are not from one instant. */
export function onCycles(byWaiter: Record<number, number[]>): number[] {
  let edges = Object.entries(byWaiter).flatMap(([pid, blockers]) =>
    blockers.map((to): Edge => [Number(pid), to]),
  );
  for (;;) {
    const [waiters, awaited] = [new Set(edges.map(([from]) => from)), new Set(edges.map(([, to]) => to))];
    const inner = edges.filter(([from, to]) => awaited.has(from) && waiters.has(to));
    if (inner.length === edges.length) return [...waiters];
    edges = inner;
  }
}
