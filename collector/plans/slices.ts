import { largest } from '../../agent/collections.js';
import { count } from '../text/words.js';
import { isInitPlan, type Plan, type PlanNode } from './tree.js';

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
  /** The motions that it receives. */
  motions: PlanNode[];
}

export interface SlicedPlan extends Plan {
  slices: Slice[];
  /** A motion belongs to the slice that receives it. */
  sliceOf: (node: PlanNode) => Slice;
  /** The slice that sends on a motion. */
  senderOf: (motion: PlanNode) => Slice;
}

export function slicePlan(plan: Plan): SlicedPlan {
  const slices: Slice[] = [];
  const homes = new Map<PlanNode, Slice>();
  const senders = new Map<PlanNode, Slice>();
  const open = (id: number | null, top: PlanNode, parent: Slice | null, segments: number | null): Slice => {
    const slice = { id, top, parent, segments, nodes: [], motions: [] } as Omit<Slice, 'dispatch'> as Slice;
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
    if (!motion) continue;
    home.motions.push(node);
    senders.set(node, open(motion.id, node, home, motion.fromCoordinator ? 0 : motion.senders));
  }
  // A top slice that writes a table runs on the segments.
  for (const slice of slices.filter(({ parent }) => !parent)) {
    const receivers = largest(slice.motions.map(({ motion }) => motion!.receivers));
    slice.segments = receivers > 1 ? receivers : slice.nodes.some(({ kind }) => kind === 'modify') ? null : 0;
  }
  return { ...plan, slices, sliceOf: (node) => homes.get(node)!, senderOf: (motion) => senders.get(motion)! };
}

export const sliceName = ({ id, top }: Slice): string => (id === null ? top.subplan!.name : `slice ${id}`);

export const placeOf = ({ segments }: Slice): string =>
  segments === 0 ? 'the coordinator' : segments === null ? 'the segments' : count(segments, 'segment');
