import type { Inspector } from '../../host/binary/program.js';
import { bounded } from '../../host/proc/memory.js';
import type { PlanOutline } from '../../observation/types.js';
import { listItems } from '../postgresql/plans/nodes.js';
import { PLAN_LISTS, type Adapter } from './adapter.js';

const MAX_NODES = 100_000;

/** The motions and shared scans of a PlannedStmt. Only the plan says which slice produces a share. */
export function readPlanOutline(inspector: Inspector, adapter: Adapter, address: number): PlanOutline {
  const outline: PlanOutline = { motions: {}, shares: {} };
  const statement = inspector.struct('PlannedStmt', address);
  const nodes = new Set([statement.get('planTree'), ...listItems(inspector, statement.get('subplans'))]);
  for (const node of nodes) {
    if (node === 0) continue;
    bounded(nodes.size, MAX_NODES);
    const plan = inspector.struct('Plan', node);
    const tag = plan.get('type');
    nodes.add(plan.get('lefttree')).add(plan.get('righttree'));
    for (const [type, field] of Object.entries(PLAN_LISTS)) {
      if (!inspector.is(tag, `T_${type}`) || !inspector.hasField(type, field)) continue;
      for (const child of listItems(inspector, inspector.struct(type, node).get(field))) nodes.add(child);
    }
    if (inspector.is(tag, 'T_SubqueryScan')) nodes.add(inspector.struct('SubqueryScan', node).get('subplan'));
    if (inspector.is(tag, 'T_Motion')) {
      const motion = inspector.struct('Motion', node);
      const type = adapter.motionType(inspector, motion);
      if (type) outline.motions[motion.get('motionID')] = type;
    }
    for (const { share, role, slice } of adapter.shareRoles(inspector, tag, node)) {
      const slices = (outline.shares[share] ??= { producer: null, consumers: [] });
      if (role === 'producer') slices.producer = slice;
      else if (!slices.consumers.includes(slice)) slices.consumers.push(slice);
    }
  }
  return outline;
}
