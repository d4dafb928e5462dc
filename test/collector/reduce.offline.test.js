import fc from 'fast-check';
import { expect, test } from 'vitest';
import { deadlocks, stuckNodes } from '../../dist/collector/graph/reduce.js';

const seeded = { seed: 20261231, numRuns: 2000 };
const sorted = (numbers) => [...numbers].sort((a, b) => a - b);

const graphs = fc.integer({ min: 1, max: 7 }).chain((size) => {
  const on = fc.array(fc.nat(size - 1), { minLength: 1, maxLength: 3 });
  const need = fc.option(fc.record({ needs: fc.constantFrom('all', 'any'), on }), { freq: 6 });
  return fc.array(need, { minLength: size, maxLength: size });
});

/** Tries every order in which the nodes of `scope` could finish; those that finish in none are stuck. */
function neverScheduled(graph, scope) {
  const states = new Set([0]);
  let everDone = 0;
  for (const done of states) {
    everDone |= done;
    const isDone = (node) => !scope.includes(node) || done & (1 << node);
    for (const node of scope) {
      const need = graph[node];
      if (!need || (need.needs === 'all' ? need.on.every(isDone) : need.on.some(isDone)))
        states.add(done | (1 << node));
    }
  }
  return scope.filter((node) => !(everDone & (1 << node)));
}

function distances(graph, scope, start) {
  const found = new Map();
  let frontier = [start];
  for (let steps = 1; frontier.length > 0; steps++) {
    frontier = frontier
      .flatMap((node) => graph[node]?.on ?? [])
      .filter((node) => scope.includes(node) && !found.has(node));
    for (const node of frontier) found.set(node, steps);
  }
  return found;
}

test('the stuck nodes are those that no schedule lets finish', () => {
  fc.assert(
    fc.property(graphs, (graph) => {
      expect(sorted(stuckNodes(graph.keys(), (node) => graph[node]))).toEqual(
        neverScheduled(graph, [...graph.keys()]),
      );
    }),
    seeded,
  );
});

test('a frozen node outside the scope holds up the same nodes as inside it', () => {
  fc.assert(
    fc.property(graphs, fc.nat(127), (graph, mask) => {
      const isFrozen = (node) => Boolean(mask & (1 << node));
      const needOf = (node) => (isFrozen(node) ? null : graph[node]);
      const others = [...graph.keys()].filter((node) => !isFrozen(node));
      expect([...stuckNodes(others, needOf, isFrozen)]).toEqual(
        [...stuckNodes(graph.keys(), needOf, isFrozen)].filter((node) => !isFrozen(node)),
      );
    }),
    seeded,
  );
});

test('the deadlocks are the largest connected sets that stay stuck when all else proceeds', () => {
  fc.assert(
    fc.property(graphs, (graph) => {
      const subsets = Array.from({ length: 2 ** graph.length - 1 }, (_, mask) =>
        [...graph.keys()].filter((node) => (mask + 1) & (1 << node)),
      );
      const knots = subsets.filter(
        (set) =>
          set.every((node) => distances(graph, set, node).size === set.length) &&
          neverScheduled(graph, set).length === set.length,
      );
      const largest = knots.filter(
        (set) =>
          !knots.some((other) => other.length > set.length && set.every((node) => other.includes(node))),
      );
      expect(
        deadlocks(graph.keys(), (node) => graph[node])
          .map(({ members }) => sorted(members))
          .sort(),
      ).toEqual(largest.sort());
    }),
    seeded,
  );
});

test('the cycle of a deadlock follows its edges and is a shortest one', () => {
  fc.assert(
    fc.property(graphs, (graph) => {
      for (const { members, cycle } of deadlocks(graph.keys(), (node) => graph[node])) {
        cycle.forEach((node, index) => expect(graph[node].on).toContain(cycle[(index + 1) % cycle.length]));
        expect(cycle.length).toBe(
          Math.min(...members.map((node) => distances(graph, members, node).get(node))),
        );
      }
    }),
    seeded,
  );
});

test('a cycle through an any-wait with a way out is no deadlock', () => {
  const graph = [{ needs: 'any', on: [1, 2] }, { needs: 'all', on: [0] }, null];
  expect(deadlocks(graph.keys(), (node) => graph[node])).toEqual([]);
});

test('a ring of 100,000 waiters needs no recursion, and a bounded number of visits to each', () => {
  const size = 100_000;
  const nodes = Array.from({ length: size }, (_, node) => node);
  let visits = 0;
  const needOf = (node) => (visits++, { needs: 'all', on: [(node + 1) % size] });
  const [ring] = deadlocks(nodes, needOf);
  expect(ring.cycle).toHaveLength(size);
  expect(visits).toBeLessThan(20 * size);
});
