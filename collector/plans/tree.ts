import { InputError } from '../../agent/errors.js';
import type { MotionType } from '../../agent/observation/types.js';

export const MAX_PLAN_BYTES = 16 * 2 ** 20;
const MAX_PLAN_NODES = 50_000;
export const MAX_PLAN_DEPTH = 500;
/** Identifiers have at most 63 bytes, so what matters in a node's line comes well before this. */
export const MAX_TITLE = 600;

/** Nodes of one kind read their inputs in the same order. */
type PlanNodeKind =
  | 'motion'
  | 'hash join'
  | 'merge join'
  | 'nested loop'
  | 'append'
  | 'merge append'
  | 'shared scan'
  | 'materialize'
  | 'aggregate'
  | 'blocking'
  | 'limit'
  | 'modify'
  | 'scan'
  | 'other';

interface Motion {
  /** Also the number of the slice that sends. */
  id: number;
  type: MotionType;
  senders: number;
  receivers: number;
  /** Its senders are on the coordinator. */
  fromCoordinator: boolean;
}

export interface PlanNode {
  kind: PlanNodeKind;
  /** As text EXPLAIN prints it, without costs and times. */
  title: string;
  /** In the input; null for JSON whose keys were reordered. */
  line: number | null;
  /** `Filter`, `Output` and the like. */
  details: Map<string, string>;
  parent: PlanNode | null;
  /** For a join, the outer side and then the inner. */
  inputs: PlanNode[];
  subplans: PlanNode[];
  /** On the top node of a subplan: `SubPlan 1`, `InitPlan 2`, `CTE c`, and any slice printed with it. */
  subplan?: { name: string; slice: number | null };
  motion?: Motion;
  share?: number;
  /** A Materialize reads all of its input at once. Only a plan from memory says. */
  eager?: boolean;
  depth: number;
}

/** `checkInputs` has made sure of the inputs of these. */
export type MotionNode = PlanNode & { motion: Motion; inputs: [PlanNode] };
export type JoinNode = PlanNode & { inputs: [outer: PlanNode, inner: PlanNode] };

export interface Plan {
  /** Parents before children, and outer sides before inner ones. The first is the root. */
  nodes: PlanNode[];
  optimizer: 'planner' | 'orca' | null;
}

const KINDS: [RegExp, PlanNodeKind][] = [
  [/^(\w+ ){1,2}Motion\b/, 'motion'],
  [/^Hash [\w ()-]*Join\b/, 'hash join'],
  [/^Merge [\w ()-]*Join\b/, 'merge join'],
  [/^Nested Loop\b/, 'nested loop'],
  [/^(Append|Sequence|Recursive Union)\b/, 'append'],
  [/^Merge Append\b/, 'merge append'],
  [/^Shared Scan\b/, 'shared scan'],
  [/^Materialize\b/, 'materialize'],
  [/^(Hash|Group|Mixed)?Aggregate\b/, 'aggregate'],
  [/^(Sort|Hash|HashSetOp)\b/, 'blocking'],
  [/^Limit\b/, 'limit'],
  [/^(Insert|Update|Delete|Merge)( on |$)/, 'modify'],
  [/^(Seq|Index|Index Only|Bitmap Index|Function|Values|CTE|WorkTable|Tid) Scan\b/, 'scan'],
];

export const MODIFIERS = /^(?:(?:Parallel|Partial|Finalize|Streaming|Async|Dynamic|Vec) )+/;
export const isMotion = (node: PlanNode): node is MotionNode => node.motion !== undefined;
export const isJoin = (node: PlanNode): node is JoinNode =>
  /^(hash join|merge join|nested loop)$/.test(node.kind);
export const isInitPlan = ({ subplan }: PlanNode): boolean => subplan?.name.startsWith('InitPlan') ?? false;
export const atLine = (line: number | null): string => (line === null ? '' : `line ${line}: `);

export function kindOf(title: string): PlanNodeKind {
  const name = title.replace(MODIFIERS, '');
  return KINDS.find(([pattern]) => pattern.test(name))?.[1] ?? 'other';
}

export function subplanOf(label: string): PlanNode['subplan'] {
  const [, name] = /^((?:SubPlan|InitPlan)(?: \d+)?|CTE (?!Scan )\S+)(?: +\(|$)/.exec(label) ?? [];
  const [, slice] = /\(slice(\d+)/.exec(label) ?? [];
  return name ? { name, slice: slice ? Number(slice) : null } : undefined;
}

/** Makes the nodes of every plan in one input, within the limits. */
export class NodeMaker {
  private made = 0;

  add(
    plan: Plan,
    parent: PlanNode | null,
    text: string,
    line: number | null,
    subplan?: PlanNode['subplan'],
  ): PlanNode {
    const depth = parent ? parent.depth + 1 : 1;
    if (++this.made > MAX_PLAN_NODES)
      throw new InputError(`the plan is too large: the limit is ${MAX_PLAN_NODES} nodes`);
    if (depth > MAX_PLAN_DEPTH)
      throw new InputError(`the plan is nested too deeply: the limit is ${MAX_PLAN_DEPTH} levels`);
    const title = text
      .slice(0, MAX_TITLE)
      .replace(/ +/g, ' ')
      .replace(/ ?\((cost=|actual |never executed).*/, '');
    const kind = kindOf(title);
    const node: PlanNode = {
      kind,
      title,
      line,
      details: new Map(),
      parent,
      inputs: [],
      subplans: [],
      subplan,
      depth,
    };
    if (kind === 'motion') node.motion = motionOf(node);
    if (kind === 'shared scan') node.share = shareOf(node);
    parent?.[subplan ? 'subplans' : 'inputs'].push(node);
    plan.nodes.push(node);
    return node;
  }
}

function motionOf({ title, line }: PlanNode): Motion {
  const [, senders, receivers, id, segments] =
    /Motion (\d+):(\d+) \(slice(\d+)(?:; gang\d+)?(?:; segments: (\d+))?[;)]/.exec(title) ?? [];
  if (!id)
    throw new InputError(
      `${atLine(line)}"${title}" lacks its senders, receivers or slice; is the line cut short?`,
    );
  return {
    id: Number(id),
    type: title.includes('Gather') ? 'gather' : title.includes('Broadcast') ? 'broadcast' : 'redistribute',
    senders: Number(senders),
    receivers: Number(receivers),
    fromCoordinator: segments === undefined,
  };
}

function shareOf({ title, line }: PlanNode): number {
  const [, id] = /\(share slice:id -?\d+:(\d+)\)/.exec(title) ?? [];
  if (!id) throw new InputError(`${atLine(line)}"${title}" lacks its share id; is the line cut short?`);
  return Number(id);
}

/** A plan that lost lines or indentation must not pass as a safe one. */
export function checkInputs(node: PlanNode): void {
  const { kind, title, line, inputs } = node;
  // A SetOp has two inputs from PostgreSQL 18 on.
  const takesOne = /^(motion|materialize|aggregate|blocking|limit)$/.test(kind) && !title.includes('SetOp');
  const wanted = isJoin(node) ? 2 : takesOne ? 1 : kind === 'scan' ? 0 : inputs.length;
  if (inputs.length === wanted) return;
  throw new InputError(
    `${atLine(line)}"${title}" should have ${wanted} inputs but has ${inputs.length}; the plan is cut off, or has lost its indentation`,
  );
}
