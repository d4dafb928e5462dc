import { distinct, groupBy, isNonEmpty } from '../../agent/collections.js';
import { WITHOUT_SHARED_SCANS } from '../engines/greenplum/waits/shared-scan.js';
import { keepsOuter, type Joins } from './joins.js';
import type { Remark } from './remark.js';
import { shareCycle, type Share } from './share-order.js';
import { placeOf, sliceName, type SlicedPlan } from './slices.js';
import { isJoin, type PlanNode } from './tree.js';

const CONSUMERS_SHOWN = 4;
const SEEN = 'Seen on Greenplum 6.24.3.';

/** A producer and its consumers in other slices meet on each segment, and wait there for each other without a time limit. */
export function sharedScanRemarks(plan: SlicedPlan, joins: Joins): Remark[] {
  const scans = groupBy(
    plan.nodes.filter(({ kind }) => kind === 'shared scan'),
    ({ share }) => share!,
  );
  const shares = [...scans].flatMap(([id, nodes]): Share[] => {
    const producer = nodes.find(({ inputs }) => inputs.length > 0);
    const consumers = nodes.filter(
      (node) => producer && node.inputs.length === 0 && plan.sliceOf(node) !== plan.sliceOf(producer),
    );
    return producer && isNonEmpty(consumers) ? [{ id, producer, consumers }] : [];
  });
  const crossing = new Set(shares.map(({ producer }) => producer));
  return [
    ...shares.flatMap((share) => [placementRemark(plan, share), squelchRemark(plan, joins, share, crossing)]),
    orderRemark(plan, joins, shares),
  ].filter((remark) => remark !== undefined);
}

const hazard = (
  remark: Pick<Remark, 'summary' | 'nodes' | 'cycle' | 'versions'> & Partial<Remark>,
): Remark => ({
  rule: 'shared-scan',
  level: 'hazard',
  avoid: `${WITHOUT_SHARED_SCANS}.`,
  ...remark,
});

function placementRemark(plan: SlicedPlan, { id, producer, consumers }: Share): Remark | undefined {
  const home = plan.sliceOf(producer);
  const writer = sliceName(home);
  for (const consumer of consumers) {
    const slice = plan.sliceOf(consumer);
    const reader = sliceName(slice);
    const where = `Shared scan ${id} is produced by ${writer} on ${placeOf(home)} and read by ${reader} on ${placeOf(slice)}`;
    const stuck = (why: string, cycle: string[], versions: string): Remark =>
      hazard({ summary: `${where}, ${why}.`, nodes: [producer, consumer], cycle, versions });
    const noProducer = `${reader} waits for a producer of shared scan ${id}, which does not run there`;
    const noConsumer = `${writer} waits for a consumer of shared scan ${id}, which does not run there`;
    if (slice.dispatch !== home.dispatch) {
      const versions = 'Greenplum 6, by its source.';
      return stuck('but an InitPlan runs on its own, before the rest of the plan', [noProducer], versions);
    }
    if (slice.segments !== null && home.segments !== null && slice.segments !== home.segments) {
      const cycle = [slice.segments > home.segments || slice.segments === 0 ? noProducer : noConsumer];
      const versions = `${SEEN} Greenplum 7 and Cloudberry also pair them on each segment.`;
      return stuck('but rows are shared only within one segment', cycle, versions);
    }
    if (slice.segments === 0 && !slice.parent) {
      const cycle = [
        `${writer} waits for ${reader} to be done with shared scan ${id}`,
        `${reader}, the coordinator's own backend, says so only after ${writer} has ended, and waits for that`,
      ];
      return stuck('and each waits for the other to end', cycle, `${SEEN} Not known for later releases.`);
    }
  }
  if (home.segments !== 1) return undefined;
  return hazard({
    level: 'note',
    summary: `Shared scan ${id} is produced and read by slices that each run on one segment. EXPLAIN does not say which, and if they differ the query hangs.`,
    nodes: [producer, ...consumers.slice(0, CONSUMERS_SHOWN)],
    cycle: [],
    versions:
      'Greenplum 6 runs the single-process slices of a session on one segment, unless a condition on the distribution key picks it.',
  });
}

/** Why a node may end without having run this input. */
function reasonToSkip(node: PlanNode, input: PlanNode, joins: Joins): string | undefined {
  if (input.subplan) return `in ${input.subplan.name}, which a segment may never call`;
  if (node.kind === 'limit') return 'under a limit';
  if (node.details.has('One-Time Filter')) return 'under a one-time filter';
  if (node.kind === 'hash join' && input === node.inputs[0] && !keepsOuter(node))
    return 'on the outer side of a hash join, which ends early on a segment whose inner side is empty';
  if (isJoin(node) && node.kind !== 'hash join' && input === node.inputs[1] && !joins.prefetches(node))
    return 'on the inner side of a join, which is not run on a segment whose outer side is empty';
  return undefined;
}

function squelchRemark(
  plan: SlicedPlan,
  joins: Joins,
  { id, producer, consumers }: Share,
  crossing: Set<PlanNode>,
): Remark | undefined {
  const home = plan.sliceOf(producer);
  let shield: PlanNode | undefined;
  let note: Remark | undefined;
  for (let input = producer; input.parent && input !== home.dispatch.top; input = input.parent) {
    const node = input.parent;
    // Above its own slice, a limit still squelches it, through a stop message.
    if (node.kind !== 'limit' && plan.sliceOf(node) !== home) continue;
    const reason = reasonToSkip(node, input, joins);
    // These keep their rows for another scan, so they pass no squelch on.
    if (node.kind === 'materialize' && node.parent?.kind !== 'shared scan') shield ??= node;
    if (node.kind === 'shared scan' && !crossing.has(node) && plan.optimizer === 'orca') shield ??= node;
    // A limit reads a first row, and so starts the producer below it.
    const isShielded = shield && node.kind !== 'limit';
    if (!reason || (note && !isShielded)) continue;
    const remark = hazard({
      rule: 'squelched-producer',
      summary: `The producer of shared scan ${id} is ${reason}.`,
      nodes: distinct([node, shield ?? producer, producer, consumers[0]]),
      cycle: [
        `${sliceName(plan.sliceOf(consumers[0]))} waits for the producer in ${sliceName(home)}, which never runs`,
      ],
      versions:
        'Greenplum 6.24.3 and Cloudberry run a producer that is squelched; builds from before mid-2017 do not.',
    });
    if (isShielded) {
      const summary = `${remark.summary} The engine runs a squelched producer, but the squelch stops at the ${shield!.kind} above this one.`;
      return { ...remark, summary, versions: SEEN };
    }
    const summary = `${remark.summary} The engine guards against that: a squelched producer still runs.`;
    note = { ...remark, level: 'note', avoid: null, summary };
  }
  return note;
}

function orderRemark(plan: SlicedPlan, joins: Joins, shares: Share[]): Remark | undefined {
  const steps = shareCycle(plan, joins, shares);
  if (steps.length === 0) return undefined;
  return hazard({
    summary:
      'A slice waits for its shared scans before it reads any row, and here a producer cannot get that far until such a slice has gone on.',
    nodes: distinct(steps.map(({ node }) => node)),
    cycle: steps.map(({ wait }) => wait),
    versions: `${SEEN} Greenplum 7 and Cloudberry wait only when they first read the scan, and should be safe.`,
  });
}
