import type { SlicedPlan } from './slices.js';
import type { PlanNode } from './tree.js';

/** It returns outer rows that match nothing, so it runs on when the inner side is empty. */
export const keepsOuter = ({ title }: PlanNode): boolean => /\b(Left|Full)\b|(?<!Right) Anti\b/.test(title);
export const keepsInner = ({ title }: PlanNode): boolean => /\b(Right|Full)\b/.test(title);

/** What the optimizers decide about joins, and EXPLAIN does not show. */
export class Joins {
  private readonly firstMotions = new Map<PlanNode, PlanNode | undefined>();

  constructor(private readonly plan: SlicedPlan) {
    for (const node of plan.nodes.toReversed())
      this.firstMotions.set(
        node,
        node.motion ? node : node.inputs.map((input) => this.motionIn(input)).find(Boolean),
      );
  }

  /** A motion at or below a node. Like the planner, it does not look into subplans. */
  motionIn(node: PlanNode): PlanNode | undefined {
    return this.firstMotions.get(node);
  }

  /** The join reads all of its inner side before its first outer row. */
  prefetches(join: PlanNode): boolean {
    const [outer, inner] = join.inputs.map((input) => this.motionIn(input) !== undefined);
    if (this.plan.optimizer === 'orca')
      return join.kind === 'hash join' || (inner! && join.kind === 'nested loop') || (outer! && inner!);
    // The planner does not prefetch where one process runs the join.
    if (!this.isParallel(join)) return false;
    return join.kind === 'hash join' ? outer! || inner! : outer! && inner!;
  }

  isParallel(node: PlanNode): boolean {
    return (this.plan.sliceOf(node).segments ?? Infinity) > 1;
  }
}
