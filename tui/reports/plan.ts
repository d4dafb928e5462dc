import { DML_CLASSES, mustSerialise } from '../../collector/lock-levels/dml.js';
import type { PlanCheck } from '../../collector/plans/check.js';
import type { Remark } from '../../collector/plans/remark.js';
import { placeOf, sliceName, type Slice, type SlicedPlan } from '../../collector/plans/slices.js';
import { isMotion } from '../../collector/plans/tree.js';
import { count, listOf } from '../../collector/text/words.js';
import { aligned, sectionsAsText } from './columns.js';

const OPTIMIZERS = { planner: 'Postgres planner', orca: 'ORCA' };
const LEVELS = { hazard: 'HAZARD', undecided: 'Undecided', note: 'Note' };
/** Deeper slices are not indented further. */
const MAX_INDENT = 12;

/** `fetched` is the plan's text if it came from a server, so that the reader has the lines that are cited. */
export function planText(checks: PlanCheck[], fetched?: string): string {
  const listing =
    fetched?.split('\n').map((line, index) => `${String(index + 1).padStart(4)}  ${line}`) ?? [];
  const sections = checks.flatMap((check, index) => {
    const { plan, hazards, notes, dml } = check;
    const serialised = dml && DML_CLASSES.filter((other) => mustSerialise(dml, other));
    return [
      [`${checks.length > 1 ? `Plan ${index + 1} of ${checks.length}: ` : ''}${headline(check)}`],
      sliceLines(plan),
      serialised
        ? [`Class of DML: ${dml}. On Greenplum it must be serialised with: ${listOf(serialised, 5)}.`]
        : [],
      ...[...hazards, ...notes].map(remarkLines),
    ];
  });
  return sectionsAsText([...sections, listing]);
}

function headline({ plan, hazards, notes }: PlanCheck): string {
  const motions = plan.slices.filter(({ parent }) => parent).length;
  if (motions === 0 && hazards.length === 0)
    return 'No hazards: the plan has no motions, so it is a PostgreSQL plan or runs in one slice.';
  const undecided = hazards.filter(({ level }) => level === 'undecided').length;
  const verdict = [
    hazards.length > 0 ? count(hazards.length, 'hazard') : 'No hazards',
    undecided > 0 && `${undecided} of which only EXPLAIN VERBOSE can decide`,
    notes.length > 0 && count(notes.length, 'note'),
  ];
  const shape = [
    count(plan.slices.length, 'slice'),
    count(motions, 'motion'),
    plan.optimizer && OPTIMIZERS[plan.optimizer],
  ];
  return `${verdict.filter(Boolean).join(', ')} (${shape.filter(Boolean).join(', ')})`;
}

const depthOf = ({ parent }: Slice): number => (parent ? depthOf(parent) + 1 : 0);

function sliceLines({ slices }: SlicedPlan): string[] {
  if (slices.length === 1) return [];
  return aligned(
    slices.map((slice) => {
      const { parent, top } = slice;
      const name = `${'  '.repeat(Math.min(depthOf(slice), MAX_INDENT))}${sliceName(slice)}`;
      const job = parent
        ? `${top.title.replace(/ \(slice.*/, '')} to ${sliceName(parent)}`
        : top.subplan
          ? `${top.subplan.name}, which runs first`
          : '';
      return [name, `on ${placeOf(slice)}`, job, job && top.line !== null ? `line ${top.line}` : ''];
    }),
  );
}

function remarkLines({ rule, level, summary, nodes, cycle, avoid, versions }: Remark): string[] {
  const waits =
    level === 'note'
      ? 'What that prevents:'
      : cycle.length > 1
        ? 'The cycle that could form:'
        : 'The wait that would never end:';
  const cited = nodes.toSorted((a, b) => (a.line ?? 0) - (b.line ?? 0));
  return [
    `${LEVELS[level]} ${rule}: ${summary}`,
    ...aligned(cited.map(({ line, title }) => [line === null ? '' : `  line ${line}`, title])),
    ...(cycle.length > 0 ? [`  ${waits}`, ...cycle.map((wait) => `    ${wait}`)] : []),
    ...(avoid ? [`  ${level === 'undecided' ? 'To decide' : 'To avoid it'}: ${avoid}`] : []),
    `  Versions: ${versions}`,
  ];
}

export function planJson(checks: PlanCheck[], fetched?: string): string {
  const each = (itemsOf: (check: PlanCheck) => object[]): object[] =>
    checks.flatMap((check, index) => itemsOf(check).map((item) => ({ plan: index + 1, ...item })));
  const slice = ({ id, segments }: Slice): object => ({ id, coordinator: segments === 0, segments });
  const motionsOf = (plan: SlicedPlan): object[] =>
    plan.nodes.filter(isMotion).map((node) => {
      const { id, type, senders, receivers } = node.motion;
      return { id, type, from: id, to: plan.sliceOf(node).id, senders, receivers, line: node.line };
    });
  const remark = ({ nodes, ...rest }: Remark): object => ({
    ...rest,
    lines: nodes.map(({ line, title }) => ({ line, text: title })),
  });
  const report = {
    format: 1,
    optimizer: checks[0]!.plan.optimizer,
    dmlClass: checks.find(({ dml }) => dml)?.dml ?? null,
    slices: each(({ plan }) => plan.slices.map(slice)),
    motions: each(({ plan }) => motionsOf(plan)),
    hazards: each(({ hazards }) => hazards.map(remark)),
    notes: each(({ notes }) => notes.map(remark)),
    explain: fetched,
  };
  return `${JSON.stringify(report, null, 2)}\n`;
}
