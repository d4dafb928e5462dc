import { distinct, groupBy, remember } from '../../agent/collections.js';
import { listOf } from '../text/words.js';
import { aliasOf, columnsOf } from './expressions.js';
import type { Joins } from './joins.js';
import type { Remark } from './remark.js';
import { sliceName, type SlicedPlan } from './slices.js';
import { isJoin, type JoinNode, type PlanNode } from './tree.js';

const READERS_SHOWN = 4;

/** Nested loops that run their inner side before the outer row that it refers to exists. */
export function outerParameterRemarks(plan: SlicedPlan, joins: Joins): Remark[] {
  // ORCA does not prefetch a join that passes parameters.
  if (plan.optimizer === 'orca') return [];
  // The planner also prefetches an inner side without a motion if it had to materialize it.
  const prefetches = (join: JoinNode): boolean =>
    joins.prefetches(join) ||
    (joins.isParallel(join) && !!joins.motionIn(join.inputs[0]) && join.inputs[1].kind === 'materialize');
  const loops = new Set(
    plan.nodes.filter((node) => isJoin(node) && node.kind === 'nested loop' && prefetches(node)),
  );
  if (loops.size === 0) return [];

  const scans = groupBy(plan.nodes, aliasOf);
  const uses = new Map<PlanNode, { reader: PlanNode; column: string }[]>();
  for (const reader of plan.nodes) {
    for (const [column, alias] of columnsOf(reader)) {
      const [scan, namesake] = scans.get(alias) ?? [];
      const join = scan && !namesake && joinBetween(scan, reader);
      if (join && loops.has(join)) remember(uses, join, () => []).push({ reader, column });
    }
  }
  return [...uses].map(([join, found]) => ({
    rule: 'outer-parameter',
    level: 'hazard',
    summary:
      `A nested loop in ${sliceName(plan.sliceOf(join))} prefetches its inner side, which reads ` +
      `${listOf(distinct(found.map(({ column }) => column)))} of the outer side before that parameter is set.`,
    nodes: [join, ...distinct(found.map(({ reader }) => reader)).slice(0, READERS_SHOWN)],
    cycle: [],
    avoid:
      'SET enable_nestloop = off and enable_hashjoin = on, or distribute the outer table so that it needs no motion.',
    versions:
      'The Postgres planner. Older builds crash on the unset parameter. Greenplum 6.24.3 passes NULL for it, so the prefetch may end before the inner motions are drained.',
  }));
}

/** The join that has `outer` on its outer side and `inner` on its inner side. */
function joinBetween(outer: PlanNode, inner: PlanNode): PlanNode | null {
  let [a, b] = [outer, inner];
  while (a.parent !== b.parent) {
    if (a.depth >= b.depth) a = a.parent!;
    else b = b.parent!;
  }
  return a.parent?.inputs[0] === a && a.parent.inputs[1] === b ? a.parent : null;
}
