import { subplanUses } from './expressions.js';
import { keepsInner, keepsOuter, type Joins } from './joins.js';
import { bodyOf, type SlicedPlan } from './slices.js';
import { isInitPlan, isJoin, isMotion, type JoinNode, type MotionNode, type PlanNode } from './tree.js';

/** A motion that one process of a slice may not have drained, so that its senders may be blocked on that process. */
interface Undrained {
  motion: MotionNode;
  /** `skipped`: never started, and behind a Materialize, which passes no stop message on. */
  state: 'streaming' | 'skipped';
  /** It is skipped only where the subtree that holds it returns no row. */
  onlyIfEmpty?: boolean;
  /** That rests on a select list that the plan does not show. */
  assumed?: boolean;
  /** It is undrained only if that assumption is wrong. */
  doubtful?: boolean;
}

/** A slice can wait on `next` while `undrained` is so. If `next` is the motion that it sends on, that one merges. */
export interface Overlap {
  undrained: Undrained;
  next: MotionNode;
}

/** What a subtree does with the motions of its own slice. */
interface Flow {
  /** Undrained while it returns rows. */
  streaming: Undrained[];
  /** Undrained even after it has ended. */
  skipped: Undrained[];
  /** All that it reads, and those of them that squelching it would not stop. */
  reads: Undrained[];
  shielded: Undrained[];
}

const NOTHING: Flow = { streaming: [], skipped: [], reads: [], shielded: [] };
const EXAMPLES = 2;

/** A few motions of each sort stand for all, which keeps the work linear for a thousand partitions. */
function union(...lists: Undrained[][]): Undrained[] {
  const kept = new Map<string, Undrained[]>();
  for (const item of lists.flat()) {
    const sort = [item.state, !item.onlyIfEmpty, !item.assumed, !item.doubtful].join();
    const alike = kept.get(sort) ?? [];
    if (alike.length < EXAMPLES && !alike.some(({ motion }) => motion.motion.id === item.motion.motion.id))
      kept.set(sort, [...alike, item]);
  }
  return [...kept.values()].flat();
}

/** What can still be undrained once the subtree has returned a row. */
const givenRow = (skipped: Undrained[]): Undrained[] =>
  skipped.flatMap((item) => (!item.onlyIfEmpty ? item : item.assumed ? { ...item, doubtful: true } : []));
/** For a node that returns rows even if this input has none. */
const despiteRows = (skipped: Undrained[]): Undrained[] =>
  skipped.map((item) => ({ ...item, onlyIfEmpty: false }));
const asSkipped = (reads: Undrained[], how: Partial<Undrained>): Undrained[] =>
  reads.map(({ motion }) => ({ motion, state: 'skipped', ...how }));

/**
 * Follows each slice in the order in which it runs. If every process drains the same motions in the same order,
 * a sender can only be blocked on a process that is busy with an earlier motion, and no cycle can form.
 */
export function findOverlaps(plan: SlicedPlan, joins: Joins): Overlap[] {
  const order = new MotionOrder(plan, joins);
  for (const slice of plan.slices) {
    const { top, parent, segments } = slice;
    if ((segments ?? Infinity) <= 1) continue;
    const { streaming, skipped } = order.follow(bodyOf(slice), []);
    if (parent && isMotion(top) && top.details.has('Merge Key') && canFill(top))
      order.start(top, union(streaming, givenRow(skipped)));
  }
  return order.overlaps;
}

/** One row from each sender fits in any buffer. Estimates of more are not trusted. */
function canFill(motion: MotionNode): boolean {
  let [node] = motion.inputs;
  while (/^(Result|Subquery Scan|Limit|Materialize|Sort)\b/.test(node.title) && node.inputs.length === 1)
    node = node.inputs[0]!;
  return !isPlainAggregate(node);
}

const isPlainAggregate = ({ title }: PlanNode): boolean => /\bAggregate\b/.test(title);

/** The last stage of an aggregate gets partial results, so no argument is evaluated in it. */
function isLastStage({ title, details, inputs: [input] }: PlanNode): boolean {
  const earlier = input?.motion && input.inputs[0];
  return (
    title.startsWith('Finalize') ||
    (earlier?.kind === 'aggregate' && earlier.details.get('Group Key') === details.get('Group Key'))
  );
}

class MotionOrder {
  readonly overlaps: Overlap[] = [];
  private subplanDepth = 0;

  constructor(
    private readonly plan: SlicedPlan,
    private readonly joins: Joins,
  ) {}

  start(next: MotionNode, before: Undrained[]): void {
    for (const undrained of before)
      if (undrained.motion.motion.id !== next.motion.id) this.overlaps.push({ undrained, next });
  }

  /** `before` is what may be undrained when the node starts. */
  follow(node: PlanNode, before: Undrained[]): Flow {
    if (isMotion(node)) {
      if (!canFill(node)) return NOTHING;
      this.start(node, before);
      const reads: Undrained[] = [{ motion: node, state: 'streaming' }];
      return { ...NOTHING, streaming: reads, reads };
    }
    const inputs = isJoin(node) ? this.join(node, before) : this.members(node, before);
    const flow = this.subplans(node, before, inputs);
    return {
      streaming: this.drains(node) ? [] : flow.streaming,
      skipped: isPlainAggregate(node) ? despiteRows(flow.skipped) : flow.skipped,
      reads: flow.reads,
      shielded: node.kind === 'materialize' ? flow.reads : flow.shielded,
    };
  }

  /** It reads all of its input before it returns a row. */
  private drains(node: PlanNode): boolean {
    const { kind, title } = node;
    if (kind === 'aggregate') return !/Streaming|GroupAggregate/.test(title);
    // Otherwise a Materialize is lazy, unless a join of the Postgres planner prefetches it.
    if (kind === 'materialize') return this.subplanDepth > 0 || this.joins.isEager(node);
    return kind === 'blocking' || kind === 'shared scan';
  }

  private members(node: PlanNode, before: Undrained[]): Flow {
    const several = node.inputs.length > 1;
    let all = NOTHING;
    for (const [index, input] of node.inputs.entries()) {
      const together = node.kind === 'merge append';
      const flow = this.follow(input, union(before, all.skipped, together ? all.streaming : []));
      const lastOnly = node.title.startsWith('Sequence');
      all = {
        // One process can return rows of an early member while another is already at a later one.
        streaming: lastOnly
          ? flow.streaming
          : union(all.streaming, index > 0 && !together ? flow.reads : flow.streaming),
        skipped: union(all.skipped, several ? despiteRows(flow.skipped) : flow.skipped),
        reads: union(all.reads, flow.reads),
        shielded: union(all.shielded, flow.shielded),
      };
    }
    return all;
  }

  private join(node: JoinNode, before: Undrained[]): Flow {
    const [outerNode, innerNode] = node.inputs;
    const isHash = node.kind === 'hash join';
    let outer: Flow, inner: Flow, unread: Undrained[];
    const readsInPart = (side: Flow): boolean =>
      side.streaming.length > 0 && (node.kind === 'merge join' || /Semi|Anti/.test(node.title));
    if (this.plan.optimizer === 'orca' && node.kind === 'nested loop' && this.joins.prefetches(node)) {
      // The prefetch reads one row, and the rest of a lazy inner side is left to the outer rows.
      inner = this.follow(innerNode, before);
      const hasRowForAll = innerNode.inputs[0]?.motion?.type === 'broadcast';
      outer = this.follow(outerNode, union(before, inner.skipped, hasRowForAll ? [] : inner.streaming));
      unread = asSkipped(inner.streaming, { onlyIfEmpty: !readsInPart(inner) });
    } else if (this.joins.startsWithInner(node)) {
      const endsIfEmpty = isHash && !keepsOuter(node);
      inner = { ...this.follow(innerNode, before), streaming: [] };
      outer = this.follow(outerNode, union(before, endsIfEmpty ? givenRow(inner.skipped) : inner.skipped));
      unread = endsIfEmpty ? asSkipped(outer.shielded, { onlyIfEmpty: true }) : [];
    } else {
      outer = this.follow(outerNode, before);
      inner = this.follow(
        innerNode,
        union(before, outer.streaming, keepsInner(node) ? outer.skipped : givenRow(outer.skipped)),
      );
      unread = asSkipped(inner.shielded, { onlyIfEmpty: !readsInPart(inner) });
    }
    return {
      streaming: union(outer.streaming, inner.streaming),
      skipped: union(
        keepsInner(node) ? despiteRows(outer.skipped) : outer.skipped,
        keepsOuter(node) ? despiteRows(inner.skipped) : inner.skipped,
        unread,
      ),
      reads: union(outer.reads, inner.reads),
      shielded: union(outer.shielded, inner.shielded),
    };
  }

  /** A subplan starts when the first row that needs it arrives, which is at another time in each process, or never. */
  private subplans(node: PlanNode, before: Undrained[], inputs: Flow): Flow {
    const subplans = node.subplans.filter((subplan) => !isInitPlan(subplan));
    if (subplans.length === 0) return inputs;
    const uses = subplanUses(node);
    const ranks = new Map([...uses.keys()].map((name, index) => [name, index]));
    const rank = ({ subplan }: PlanNode): number => ranks.get(subplan!.name) ?? ranks.size;
    let { skipped, reads } = inputs;
    for (const subplan of subplans.sort((a, b) => rank(a) - rank(b))) {
      const use = uses.get(subplan.subplan!.name);
      const runsAfterInput =
        node.kind === 'aggregate' && this.drains(node) && (isLastStage(node) || use?.inCall === false);
      // A hash key is computed while its side is read, and the plan does not say which side that is.
      const pending = runsAfterInput ? [] : use?.detail === 'Hash Cond' ? inputs.reads : inputs.streaming;
      this.subplanDepth++;
      const flow = this.follow(subplan, union(before, pending, givenRow(skipped)));
      this.subplanDepth--;
      const optional =
        use?.optional || (use?.detail === 'Join Filter' && (keepsOuter(node) || keepsInner(node)));
      skipped = union(
        skipped,
        asSkipped(flow.reads, { onlyIfEmpty: !optional, assumed: !use }),
        despiteRows(flow.skipped),
      );
      reads = union(reads, flow.reads);
    }
    return { ...inputs, skipped, reads };
  }
}
