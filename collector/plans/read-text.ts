import type { NonEmpty } from '../../agent/collections.js';
import { InputError } from '../../agent/errors.js';
import {
  atLine,
  kindOf,
  MAX_TITLE,
  MODIFIERS,
  subplanOf,
  type NodeMaker,
  type Plan,
  type PlanNode,
} from './tree.js';
import type { SourceLine } from './unwrap.js';

interface Row {
  number: number;
  column: number;
  text: string;
}

const ARROW = /^->(?: +|$)/;
const TOP_NODE = new RegExp(
  `^(?:(?:[A-Z]\\w+ ){1,3}(?:Motion \\d+:\\d+|Scan(?: Backward)?)|(?:Hash|Merge|Nested Loop) [A-Za-z ()-]*Join|` +
    '(?:Hash|Group|Mixed)?Aggregate|(?:Hash)?SetOp(?: \\w+){1,2}|Nested Loop|Result|ProjectSet|Limit|(?:Incremental )?Sort|' +
    'Unique|Group|Window(?:Agg)?|(?:Merge )?Append|Sequence|Recursive Union|Materialize|LockRows|Gather(?: Merge)?|' +
    'Insert|Update|Delete|Merge|Assert|Repeat|RowTrigger|Foreign (?:Insert|Update|Delete))' +
    '(?: (?:on|using) (?:"|\\S+(?: on \\S+)?(?: \\S+)?(?: +\\(|$))| +\\((?:cost|actual|never|slice|share|\\w+\\))|$)',
);
const FOOTER =
  /^(?:Optimizer|Settings|Planning|Execution|Total runtime|Memory |Slice statistics|Statement statistics|Trigger |JIT|Query Identifier|\(slice\d+\) +[A-Z*])/;
const ROW_COUNT = /^\(\d+ \p{L}+\)$/u;

const isTopNode = (text: string): boolean =>
  TOP_NODE.test(text.slice(0, MAX_TITLE).replace(MODIFIERS, '')) || /^[A-Z][^:=]{1,200} \(cost=\d/.test(text);
const isBranch = ({ text }: Row): boolean => ARROW.test(text) || subplanOf(text) !== undefined;

export function readTextPlans(lines: SourceLine[], maker: NodeMaker): Plan[] {
  const rows = lines
    .map(({ number, text }) => ({ number, column: text.search(/\S/), text: text.trim() }))
    .filter(({ text }) => text !== '');
  const blocks = blocksOf(rows);
  // A word of the surrounding prose or SQL can look like a node, but has neither costs nor branches.
  const likely = blocks.filter((block) => block.some(isBranch) || block[0].text.includes('(cost='));
  const plans = likely.length > 0 ? likely : blocks.filter(([top]) => /Scan|^Result/.test(top.text));
  return plans.map((block) => buildPlan(rejoin(block), maker));
}

/** The rows from each top node to the end of its plan. */
function blocksOf(rows: Row[]): NonEmpty<Row>[] {
  const blocks: NonEmpty<Row>[] = [];
  let block: NonEmpty<Row> | undefined;
  let ended = true;
  for (const row of rows) {
    const continuesArrow = block?.at(-1)!.text === '->';
    if (!continuesArrow && (ended || row.column <= block![0].column + 1) && isTopNode(row.text)) {
      blocks.push((block = [row]));
      ended = false;
    } else if (ARROW.test(row.text) && ended) {
      // A fragment could hide a hazard, and so could a plan that is read in part.
      if (kindOf(row.text.slice(0, MAX_TITLE).replace(ARROW, '')) !== 'other')
        throw new InputError(`${atLine(row.number)}this node has no top node above it; give the whole plan`);
    } else if (ROW_COUNT.test(row.text) || row.text.startsWith('Optimizer:')) {
      block?.push(row);
      ended = true;
    } else if (!ended) {
      block!.push(row);
    }
  }
  return blocks;
}

/** A line that starts left of the plan's first branch is the rest of the one before it, which mail has wrapped. */
function rejoin(block: NonEmpty<Row>): NonEmpty<Row> {
  const margin = block.find(isBranch)?.column ?? 0;
  const last = block.findLastIndex(isBranch);
  const [top, ...rest] = block;
  const rows: NonEmpty<Row> = [{ ...top }];
  for (const [index, row] of rest.entries()) {
    const isRest = index <= last && row.column < margin && !isBranch(row) && !FOOTER.test(row.text);
    if (isRest) rows.at(-1)!.text += ` ${row.text}`;
    else rows.push({ ...row });
  }
  return rows;
}

function buildPlan([top, ...rows]: NonEmpty<Row>, maker: NodeMaker): Plan {
  const plan: Plan = { nodes: [], optimizer: null };
  const path = [{ column: -1, node: maker.add(plan, null, top.text, top.number) }];
  const enter = (column: number): PlanNode => {
    while (path.at(-1)!.column >= column) path.pop();
    return path.at(-1)!.node;
  };
  let label: Row | undefined;
  for (const row of rows) {
    if (ARROW.test(row.text)) {
      // A subplan's node is indented under its label, which is level with the owner's other branches.
      const { column } = label ?? row;
      const subplan = label && subplanOf(label.text);
      const node = maker.add(plan, enter(column), row.text.replace(ARROW, ''), row.number, subplan);
      path.push({ column, node });
      label = undefined;
    } else if (subplanOf(row.text)) {
      label = row;
    } else {
      const [, key, value = ''] = /^([A-Z][\w -]{1,40}): +(.*)/s.exec(row.text) ?? [];
      const { details } = path.at(-1)!.node;
      if (key?.startsWith('Optimizer')) plan.optimizer = optimizerOf(value);
      else if (key && !FOOTER.test(key) && !details.has(key)) details.set(key, value);
    }
  }
  if (label)
    throw new InputError(
      `${atLine(label.number)}nothing follows "${label.text.slice(0, 40)}"; is the plan cut off?`,
    );
  return plan;
}

export const optimizerOf = (name: string): Plan['optimizer'] => (/ORCA|PQO/i.test(name) ? 'orca' : 'planner');
