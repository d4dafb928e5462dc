import { z } from 'zod';
import { InputError } from '../../agent/errors.js';
import { optimizerOf } from './read-text.js';
import { atLine, subplanOf, type NodeMaker, type Plan, type PlanNode } from './tree.js';
import type { SourceLine } from './unwrap.js';

const text = z.string().optional();
const number = z.number().optional();
const NODE = z.looseObject({
  'Node Type': z.string(),
  'Subplan Name': text,
  'Join Type': text,
  Strategy: text,
  Operation: text,
  'Partial Mode': text,
  'Relation Name': text,
  'Index Name': text,
  'Gang Type': text,
  Alias: text,
  Senders: number,
  Receivers: number,
  Slice: number,
  Segments: number,
  'Share ID': number,
  'Slice ID': number,
  Plans: z.array(z.unknown()).default([]),
});
const STATEMENT = z.object({
  Plan: z.looseObject({}),
  Optimizer: text,
  Settings: z.object({ Optimizer: text }).optional().catch(undefined),
});
const STRATEGIES = new Map(Object.entries({ Hashed: 'Hash', Sorted: 'Group', Mixed: 'Mixed' }));

/** Reads each outermost object that has a plan, whatever stands around it. */
export function readJsonPlans(lines: SourceLine[], maker: NodeMaker): Plan[] {
  const plans: Plan[] = [];
  for (const { json, line, nodeLines } of objectsIn(lines)) {
    if (!/"Plan" *:/.test(json)) continue;
    const statement = STATEMENT.safeParse(parse(json, line));
    if (!statement.success) continue;
    const optimizer = statement.data.Optimizer ?? statement.data.Settings?.Optimizer;
    const plan: Plan = { nodes: [], optimizer: optimizer ? optimizerOf(optimizer) : null };
    // jsonb sorts "Plans" before "Node Type", and then the lines do not come in the order of the nodes.
    const inOrder = json.indexOf('"Node Type"') < json.indexOf('"Plans"') || nodeLines.length === 1;
    const add = (value: unknown, parent: PlanNode | null): void => {
      const nodeLine = inOrder ? (nodeLines[plan.nodes.length] ?? null) : null;
      const { data, error } = NODE.safeParse(value);
      if (error) {
        const { path, message } = error.issues[0]!;
        throw new InputError(`${atLine(nodeLine)}this is not a plan node: ${[...path, message].join(': ')}`);
      }
      const name = data['Subplan Name'];
      const slice = data.Senders === undefined ? (data.Slice ?? null) : null;
      const subplan = name ? { name: subplanOf(name)?.name ?? name, slice } : undefined;
      const node = maker.add(plan, parent, titleOf(data), nodeLine, subplan);
      for (const [key, detail] of Object.entries(data)) {
        const texts = [detail].flat().filter((part) => typeof part === 'string');
        if (/(Filter|Cond|Key|Output|Call|By)$/.test(key)) node.details.set(key, texts.join(', '));
      }
      for (const child of data.Plans) add(child, node);
    };
    add(statement.data.Plan, null);
    plans.push(plan);
  }
  return plans;
}

function parse(json: string, line: number): unknown {
  try {
    return JSON.parse(json);
  } catch {
    throw new InputError(`${atLine(line)}the JSON that starts here is cut off or damaged`);
  }
}

function* objectsIn(lines: SourceLine[]): Generator<{ json: string; line: number; nodeLines: number[] }> {
  let depth = 0;
  let pieces: string[] = [];
  let nodeLines: number[] = [];
  let first = 0;
  for (const { number: line, text: row } of lines) {
    let start = 0;
    let inString = false;
    for (const { 0: token, index } of row.matchAll(/\\.|"Node Type"|["{}]/g)) {
      if (token === '"') inString = depth > 0 && !inString;
      if (inString) continue;
      if (token === '"Node Type"') nodeLines.push(line);
      if (token === '{' && depth++ === 0) [start, first, pieces, nodeLines] = [index, line, [], []];
      if (token === '}' && depth > 0 && --depth === 0)
        yield { json: [...pieces, row.slice(start, index + 1)].join(' '), line: first, nodeLines };
    }
    if (depth > 0) pieces.push(row.slice(start));
  }
  if (depth > 0) yield { json: pieces.join(' '), line: first, nodeLines };
}

/** The line that text EXPLAIN prints for the node. */
function titleOf(node: z.infer<typeof NODE>): string {
  const { 'Node Type': type, 'Join Type': join, 'Relation Name': relation, Alias: alias } = node;
  if (type.endsWith(' Motion')) {
    const onCoordinator = !node.Segments || /entry|unallocated/.test(node['Gang Type'] ?? '');
    return `${type} ${node.Senders}:${node.Receivers} (slice${node.Slice}${onCoordinator ? '' : `; segments: ${node.Segments}`})`;
  }
  if (type === 'Shared Scan') return `${type} (share slice:id ${node['Slice ID']}:${node['Share ID']})`;
  if (join && join !== 'Inner') return `${type.replace(/ Join$/, '')} ${join} Join`;
  if (type === 'SetOp' && node.Strategy === 'Hashed') return 'HashSetOp';
  if (type === 'Aggregate') {
    const stage = [node.Streaming === true && 'Streaming', node['Partial Mode']].filter(
      (word) => word && word !== 'Simple',
    );
    return [...stage, `${STRATEGIES.get(node.Strategy ?? '') ?? ''}Aggregate`].join(' ');
  }
  const quoted = (name: string): string =>
    /^[a-z_][a-z_\d$]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
  const target = [relation, alias === relation ? undefined : alias].flatMap((name) =>
    name ? quoted(name) : [],
  );
  return [
    /^(ModifyTable|DML)$/.test(type) ? (node.Operation ?? type) : type,
    ...(node['Index Name'] ? [relation ? 'using' : 'on', quoted(node['Index Name'])] : []),
    ...(target.length > 0 ? ['on', ...target] : []),
  ].join(' ');
}
