import type { SlicedPlan } from './slices.js';
import { isMotion, type JoinNode, type MotionNode, type PlanNode } from './tree.js';

/** It returns outer rows that match nothing, so it runs on when the inner side is empty. */
export const keepsOuter = ({ title }: PlanNode): boolean => /\b(Left|Full)\b|(?<!Right) Anti\b/.test(title);
export const keepsInner = ({ title }: PlanNode): boolean => /\b(Right|Full)\b/.test(title);

/** What the optimizers decide about joins, and EXPLAIN does not show. */
export class Joins {
  private readonly firstMotions = new Map<PlanNode, MotionNode | undefined>();
  /** The planner assumes that any common table expression has a motion. */
  private readonly moving = new Set<PlanNode>();

  /** ORCA's sign of a motion hazard: it returns rows while a motion below it may still stream. */
  private readonly streaming = new Set<PlanNode>();
  private readonly eager = new Set<PlanNode>();

  constructor(private readonly plan: SlicedPlan) {
    if (plan.optimizer === 'orca') this.followOrca(plan.nodes[0]!, false);
    for (const node of plan.nodes.toReversed()) {
      const { motion, kind, inputs } = node;
      this.firstMotions.set(
        node,
        isMotion(node) ? node : inputs.map((input) => this.motionIn(input)).find(Boolean),
      );
      if (motion || kind === 'shared scan' || inputs.some((input) => this.moving.has(input)))
        this.moving.add(node);
    }
  }

  /**
   * ORCA makes a Materialize eager only where a nested loop above it has a motion streaming on its outer side,
   * which is what `isBesideStream` says.
   */
  private followOrca(node: PlanNode, isBesideStream: boolean): void {
    const { kind, motion, inputs, subplans, title } = node;
    const isEager = kind === 'materialize' && (node.eager ?? isBesideStream);
    const blocks = isEager || title.startsWith('Sort');
    for (const [index, input] of inputs.entries()) {
      const startsBesideStream = kind === 'nested loop' && index === 1 && this.streaming.has(inputs[0]!);
      this.followOrca(input, startsBesideStream || (isBesideStream && !blocks && !motion));
    }
    for (const subplan of subplans) this.followOrca(subplan, true);
    if (isEager) this.eager.add(node);
    // Of an Append it looks only at the first member.
    const heeded = title.startsWith('Append') ? inputs.slice(0, 1) : inputs;
    if (motion || (!blocks && heeded.some((input) => this.streaming.has(input)))) this.streaming.add(node);
  }

  /** It reads all of its input before it returns a row. */
  isEager(materialize: PlanNode): boolean {
    return this.eager.has(materialize);
  }

  /** A motion at or below a node. Like the planner, it does not look into subplans. */
  motionIn(node: PlanNode): MotionNode | undefined {
    return this.firstMotions.get(node);
  }

  /** The join reads all of its inner side before its first outer row. */
  prefetches({ kind, inputs }: JoinNode): boolean {
    const [outer, inner] = [this.moving.has(inputs[0]), this.moving.has(inputs[1])];
    // ORCA prefetches no merge join, nor an index join, whose inner side has neither a motion nor a Materialize on top.
    if (this.plan.optimizer === 'orca')
      return kind === 'hash join' || (kind === 'nested loop' && (inner || inputs[1].kind === 'materialize'));
    return this.isParallel(inputs[0]) && (kind === 'hash join' ? outer || inner : outer && inner);
  }

  startsWithInner(join: JoinNode): boolean {
    return this.prefetches(join) || (join.kind === 'hash join' && (keepsInner(join) || !keepsOuter(join)));
  }

  /** One process cannot deadlock on the order of its motions, so the planner does not prefetch there. */
  isParallel(node: PlanNode): boolean {
    return (this.plan.sliceOf(node).segments ?? Infinity) > 1;
  }
}
