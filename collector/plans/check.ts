import type { DmlClass } from '../lock-levels/dml.js';
import { Joins } from './joins.js';
import { motionOrderRemarks, prefetchRemarks } from './motion-rules.js';
import { outerParameterRemarks } from './outer-parameters.js';
import type { Remark } from './remark.js';
import { sharedScanRemarks } from './shared-scans.js';
import { slicePlan, type SlicedPlan } from './slices.js';
import { isInitPlan, type Plan, type PlanNode } from './tree.js';

export interface PlanCheck {
  plan: SlicedPlan;
  /** The undecided ones last: a plan that may hang must not pass. */
  hazards: Remark[];
  notes: Remark[];
  dml: DmlClass | null;
}

const RULES = [motionOrderRemarks, outerParameterRemarks, sharedScanRemarks, prefetchRemarks];

export function checkPlan(read: Plan): PlanCheck {
  const plan = slicePlan(read);
  const joins = new Joins(plan);
  const remarks = RULES.flatMap((rule) => rule(plan, joins));
  const at = (wanted: Remark['level']): Remark[] => remarks.filter(({ level }) => level === wanted);
  return { plan, hazards: [...at('hazard'), ...at('undecided')], notes: at('note'), dml: dmlClassOf(plan) };
}

/** The motion that gathers RETURNING rows, and those of an InitPlan, do not move the rows that are changed. */
function dmlClassOf({ nodes }: Plan): DmlClass | null {
  const modify = nodes.find(({ kind, title }) => kind === 'modify' && /^(Update|Delete)/.test(title));
  if (!modify) return null;
  const below = new Set<PlanNode>([modify]);
  for (const node of nodes) if (node.parent && below.has(node.parent) && !isInitPlan(node)) below.add(node);
  if ([...below].some(({ title }) => title.startsWith('Split'))) return 'split update';
  const verb = modify.title.startsWith('Update') ? 'update' : 'delete';
  return [...below].some(({ motion }) => motion) ? `${verb} with a motion` : `plain ${verb}`;
}
