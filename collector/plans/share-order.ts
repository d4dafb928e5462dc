import { groupBy, type NonEmpty } from '../../agent/collections.js';
import type { Joins } from './joins.js';
import { bodyOf, sliceName, type Slice, type SlicedPlan } from './slices.js';
import { isJoin, isMotion, MAX_PLAN_DEPTH, type PlanNode } from './tree.js';

/** A shared scan that crosses slices, with the consumers in other slices than its producer's. */
export interface Share {
  id: number;
  producer: PlanNode;
  consumers: NonEmpty<PlanNode>;
}

/** A point in a slice's run, and what must have happened before the slice is past it. */
interface Point {
  needs: { point: Point; step?: Step }[];
}

interface Step {
  node: PlanNode;
  wait: string;
}

/**
 * In Greenplum 6 a slice first waits for each shared scan that it consumes, from the top of the plan down. A producer of
 * the Postgres planner then waits until all of its consumers have got that far. Returns one cycle of such waits, if any.
 */
export function shareCycle(plan: SlicedPlan, joins: Joins, shares: Share[]): Step[] {
  if (shares.length === 0) return [];
  const point = (): Point => ({ needs: [] });
  const ready = new Map(shares.map(({ producer }) => [producer, point()]));
  const produced = new Map(shares.map((share) => [share.producer, share]));
  const consumed = new Map(shares.flatMap((share) => share.consumers.map((consumer) => [consumer, share])));
  const joined = new Map([...consumed.keys()].map((consumer) => [consumer, point()]));
  const ended = new Map(plan.slices.map((slice) => [slice, point()]));
  const consumersIn = groupBy(
    plan.nodes.filter((node) => consumed.has(node)),
    plan.sliceOf,
  );

  for (const slice of plan.slices) {
    const name = sliceName(slice);
    let last = point();
    const advance = (next: Point, ...needs: Point['needs']): void => {
      next.needs = [{ point: last }].concat(needs);
      last = next;
    };
    for (const node of consumersIn.get(slice) ?? []) {
      const { id, producer } = consumed.get(node)!;
      const wait = `${name} waits for ${sliceName(plan.sliceOf(producer))} to produce shared scan ${id}`;
      advance(joined.get(node)!, { point: ready.get(producer)!, step: { node, wait } });
    }
    for (const node of runOrder(slice, joins)) {
      const share = produced.get(node);
      if (isMotion(node)) {
        const wait = `${name} waits for rows on motion ${node.motion.id}`;
        advance(point(), { point: ended.get(plan.senderOf(node))!, step: { node, wait } });
      } else if (share) {
        advance(ready.get(node)!);
        for (const consumer of plan.optimizer === 'orca' ? [] : share.consumers) {
          const wait = `${name} waits for ${sliceName(plan.sliceOf(consumer))} to acknowledge shared scan ${share.id}`;
          advance(point(), { point: joined.get(consumer)!, step: { node, wait } });
        }
      }
    }
    advance(ended.get(slice)!);
  }
  return findCycle(ended.values());
}

/** A slice's nodes, each after its inputs, in the order in which it starts them. */
function runOrder(slice: Slice, joins: Joins): Set<PlanNode> {
  const producers = new Map(
    slice.nodes
      .filter(({ kind, inputs }) => kind === 'shared scan' && inputs.length > 0)
      .map((node) => [node.share, node]),
  );
  const order = new Set<PlanNode>();
  const visit = (node: PlanNode, depth: number): void => {
    // Whichever scan of a share comes first in the producer's own slice runs the producer.
    const producer = depth < MAX_PLAN_DEPTH && producers.get(node.share);
    if (producer) producers.delete(node.share);
    if (producer && producer !== node) return visit(producer, depth + 1);
    if (order.has(node)) return;
    const inputs = isJoin(node) && joins.startsWithInner(node) ? node.inputs.toReversed() : node.inputs;
    if (!node.motion) for (const input of inputs) visit(input, depth + 1);
    order.add(node);
  };
  visit(bodyOf(slice), 0);
  return order;
}

/** Without recursion, since a chain of points is as long as a slice has motions. */
function findCycle(starts: Iterable<Point>): Step[] {
  const done = new Set<Point>();
  const entered = new Map<Point, number>();
  for (const start of starts) {
    const path = [{ point: start, taken: 0 }];
    entered.set(start, 0);
    while (path.length > 0) {
      const here = path.at(-1)!;
      const next = here.point.needs[here.taken++]?.point;
      if (!next) done.add(path.pop()!.point);
      else if (done.has(next)) continue;
      else if (entered.has(next))
        return path
          .slice(entered.get(next))
          .flatMap(({ point, taken }) => point.needs[taken - 1]!.step ?? []);
      else entered.set(next, path.push({ point: next, taken: 0 }) - 1);
    }
  }
  return [];
}
