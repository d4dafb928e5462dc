import { largest } from '../../agent/collections.js';
import { count } from '../text/words.js';
import { isInitPlan, isMotion, type MotionNode, type Plan, type PlanNode } from './tree.js';

/** The part of a plan that one gang of processes runs. */
export interface Slice {
  /** Null for an InitPlan whose number is not printed. */
  id: number | null;
  /** The motion that it sends on, or else the top node of the plan or of an InitPlan. */
  top: PlanNode;
  /** The slice that it sends to. */
  parent: Slice | null;
  /** The top slice of the main plan or of an InitPlan, each of which is dispatched on its own. */
  dispatch: Slice;
  /** 0 on the coordinator; null on segments whose number the plan does not show. */
  segments: number | null;
  nodes: PlanNode[];
}

export interface SlicedPlan extends Plan {
  slices: Slice[];
  /** A motion belongs to the slice that receives it. */
  sliceOf: (node: PlanNode) => Slice;
  /** The slice that sends on a motion. */
  senderOf: (motion: MotionNode) => Slice;
}

export function slicePlan(plan: Plan): SlicedPlan {
  const slices: Slice[] = [];
  const homes = new Map<PlanNode, Slice>();
  const senders = new Map<PlanNode, Slice>();
  const open = (id: number | null, top: PlanNode, parent: Slice | null, segments: number | null): Slice => {
    const slice = { id, top, parent, segments, nodes: [] } as Omit<Slice, 'dispatch'> as Slice;
    slice.dispatch = parent?.dispatch ?? slice;
    slices.push(slice);
    return slice;
  };
  const moving = new Set<PlanNode | null>();
  for (const node of plan.nodes.toReversed())
    if (node.motion || moving.has(node)) moving.add(node).add(node.parent);

  for (const node of plan.nodes) {
    const { parent, motion } = node;
    const isTop = !parent || (isInitPlan(node) && moving.has(node));
    const home = isTop
      ? open(parent ? node.subplan!.slice : 0, node, null, 0)
      : (senders.get(parent) ?? homes.get(parent)!);
    homes.set(node, home);
    home.nodes.push(node);
    if (motion) senders.set(node, open(motion.id, node, home, motion.fromCoordinator ? 0 : motion.senders));
  }
  // A top slice that writes a table runs on the segments.
  for (const slice of slices.filter(({ parent }) => !parent)) {
    const receivers = largest(slice.nodes.map(({ motion }) => motion?.receivers ?? 0));
    slice.segments = receivers > 1 ? receivers : slice.nodes.some(({ kind }) => kind === 'modify') ? null : 0;
  }
  return { ...plan, slices, sliceOf: (node) => homes.get(node)!, senderOf: (motion) => senders.get(motion)! };
}

/** The top node that a slice runs itself, below the motion that it sends on. */
export const bodyOf = ({ top, parent }: Slice): PlanNode => (parent && isMotion(top) ? top.inputs[0] : top);

/** The top node of the subplan that a node is in, if that is in the same slice. */
export function subplanAround(plan: SlicedPlan, inner: PlanNode): PlanNode | undefined {
  const { top } = plan.sliceOf(inner);
  for (let node: PlanNode | null = inner; node && node !== top; node = node.parent)
    if (node.subplan) return node;
  return undefined;
}

export const sliceName = ({ id, top }: Slice): string => (id === null ? top.subplan!.name : `slice ${id}`);

export const placeOf = ({ segments }: Slice): string =>
  segments === 0 ? 'the coordinator' : segments === null ? 'the segments' : count(segments, 'segment');
