import { distinct, groupBy, isNonEmpty, type NonEmpty } from '../../agent/collections.js';
import { listOf } from '../text/words.js';
import type { Joins } from './joins.js';
import { findOverlaps, type Overlap } from './motion-order.js';
import type { Remark } from './remark.js';
import { sliceName, subplanAround, type SlicedPlan } from './slices.js';
import { isJoin, type MotionNode } from './tree.js';

const MOTIONS_SHOWN = 3;
const SUBPLAN_VERSIONS =
  'Greenplum 6 and Cloudberry; seen on 6.24.3. That release prefetches subplans in join filters, but not behind CASE or ' +
  'COALESCE, and later 6.x releases dropped that. Greenplum 7 prefetches every subplan, and should be safe.';
const OTHER_VERSIONS = 'Seen on Greenplum 6.24.3. No later release is known to guard against it.';
const RUN_VERBOSE = 'Check the output of EXPLAIN VERBOSE, which shows the select list.';

const nameOf = ({ motion }: MotionNode): string => `motion ${motion.id}`;

/** Motions that a slice reads in an order that can differ between its processes. */
export function motionOrderRemarks(plan: SlicedPlan, joins: Joins): Remark[] {
  const overlaps = findOverlaps(plan, joins);
  const isMerging = ({ undrained, next }: Overlap): boolean =>
    plan.sliceOf(undrained.motion) !== plan.sliceOf(next);
  const groups = groupBy(
    overlaps,
    (overlap) => `${overlap.undrained.motion.motion.id} ${isMerging(overlap)}`,
  );
  const remarkOn = (alike: NonEmpty<Overlap>): Remark =>
    isMerging(alike[0]) ? mergingRemark(plan, alike[0]) : interleavingRemark(plan, alike);
  return [...groups.values()].map((group) => {
    const certain = group.filter(({ undrained }) => !undrained.doubtful);
    if (isNonEmpty(certain)) return remarkOn(certain);
    const remark = remarkOn(group);
    const summary = `${remark.summary} That holds only if the select list can skip the subplan, as with CASE, COALESCE, AND or OR.`;
    return { ...remark, level: 'undecided', summary, avoid: RUN_VERBOSE };
  });
}

function fullNameOf(plan: SlicedPlan, motion: MotionNode): string {
  const subplan = subplanAround(plan, motion)?.subplan;
  return subplan ? `${nameOf(motion)} (in ${subplan.name})` : nameOf(motion);
}

function adviceFor(plan: SlicedPlan, motions: MotionNode[]): Pick<Remark, 'nodes' | 'avoid' | 'versions'> {
  const owners = motions.flatMap((motion) => subplanAround(plan, motion)?.parent ?? []);
  return {
    nodes: distinct([...owners, ...motions]),
    avoid:
      owners.length > 0
        ? 'Write the subquery as a join, or make the table that it reads DISTRIBUTED REPLICATED, so that the subplan needs no motion.'
        : 'Put the rows of one of these motions in a temporary table first, distributed so that they need not move.',
    versions: owners.length > 0 ? SUBPLAN_VERSIONS : OTHER_VERSIONS,
  };
}

function interleavingRemark(plan: SlicedPlan, overlaps: NonEmpty<Overlap>): Remark {
  const { motion: first, state } = overlaps[0].undrained;
  const later = distinct(overlaps.map(({ next }) => next));
  const slice = sliceName(plan.sliceOf(first));
  const names = listOf(
    later.map((motion, index) => (index <= MOTIONS_SHOWN ? fullNameOf(plan, motion) : '')),
    MOTIONS_SHOWN,
  );
  return {
    rule: 'interleaved-motions',
    level: 'hazard',
    summary:
      state === 'streaming'
        ? `In ${slice}, a segment can start on ${names} before it has drained ${fullNameOf(plan, first)}.`
        : `In ${slice}, a segment with no row that needs ${fullNameOf(plan, first)} leaves it unread, and goes on to ${names}.`,
    cycle: crossedWaits(plan, first, overlaps[0].next),
    ...adviceFor(plan, [first, ...later.slice(0, MOTIONS_SHOWN + 1)]),
  };
}

function mergingRemark(plan: SlicedPlan, { undrained: { motion }, next }: Overlap): Remark {
  const [receiver, slice] = [plan.sliceOf(next), plan.sliceOf(motion)].map(sliceName);
  return {
    rule: 'merging-motion',
    level: 'hazard',
    summary: `In ${slice}, a segment can send rows before it has drained ${fullNameOf(plan, motion)}, and ${nameOf(next)} merges them in order, so it reads from one segment at a time.`,
    cycle: [
      `${receiver} waits for the next row in order on ${nameOf(next)}, from ${slice} on segment A`,
      ...motionWaits(plan, motion, 'A', 'B'),
      `${slice} on segment B waits for room on ${nameOf(next)}, which ${receiver} is not reading`,
    ],
    ...adviceFor(plan, [next, motion]),
  };
}

/** A receiver on one segment gets no rows, because their sender is blocked on the receiver on another. */
function motionWaits(plan: SlicedPlan, motion: MotionNode, here: string, there: string): string[] {
  const [slice, sender] = [plan.sliceOf(motion), plan.senderOf(motion)].map(sliceName);
  return [
    `${slice} on segment ${here} waits for rows on ${nameOf(motion)}, from ${sender}`,
    `${sender} waits for room on ${nameOf(motion)}, which ${slice} on segment ${there} is not reading`,
  ];
}

const crossedWaits = (plan: SlicedPlan, first: MotionNode, second: MotionNode): string[] =>
  motionWaits(plan, second, 'A', 'B').concat(motionWaits(plan, first, 'B', 'A'));

export function prefetchRemarks(plan: SlicedPlan, joins: Joins): Remark[] {
  return plan.nodes.filter(isJoin).flatMap((join): Remark | [] => {
    const [outer, inner] = join.inputs.map((input) => joins.motionIn(input));
    if (!outer || !inner || !joins.isParallel(join)) return [];
    return {
      rule: 'prefetched-join',
      level: 'note',
      summary: `A join in ${sliceName(plan.sliceOf(join))} has motions on both sides. It is safe only because the engine prefetches the inner side, ${nameOf(inner)}, which EXPLAIN does not show.`,
      nodes: [join, outer, inner],
      cycle: crossedWaits(plan, outer, inner),
      avoid: null,
      versions: 'Greenplum 6 and 7 and Cloudberry all prefetch.',
    };
  });
}
