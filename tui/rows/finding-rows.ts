import { fullLabel, nameOf, predicateOf, spansServers, waitClause } from '../../collector/graph/describe.js';
import { isQueuedClient, namedServerOf, ownerOf, type Node } from '../../collector/graph/node.js';
import { reachable } from '../../collector/graph/reduce.js';
import { callsOf } from '../../collector/plans/running.js';
import { count } from '../../collector/text/words.js';
import { isSerious, type Finding, type LinkedVerdict } from '../../collector/verdict/verdict.js';
import { causeRows, preventionRows, remedyRows } from './advice-rows.js';
import { callRows } from './plan-rows.js';
import { queueRows } from './queue-rows.js';
import { matches, note, paragraph, statementSpans, timed, waitedOf, whoOf, type Row } from './rows.js';
import { seenRows } from './seen-rows.js';
import { span, type Line } from './text.js';

interface TreeOptions {
  /** How many nodes to show at one level before "and 940 more". */
  fold: number;
  filter?: string;
  /** Whether a pid alone is ambiguous. */
  severalServers: boolean;
  past: boolean;
  /** Room is short, so only the first root says what took its lock, in one row, and no command is spelt out. */
  brief?: boolean;
}

export const PAST_REMEDIES = 'This is the past, so no command is given. At the time, the ways out were:';

const MAX_DEPTH = 8;

export const hasSeveralServers = ({ instances }: LinkedVerdict): boolean =>
  new Set(instances.map(namedServerOf)).size > 1;

/** A finding as a tree or a cycle, then its ways out. Empty if the filter matches nobody in it. */
export function findingRows(finding: Finding, options: TreeOptions, withSummary: boolean): Row[] {
  const drawing = new Drawing(finding, options);
  const { key, queue, roots, blocked, summary, engineResponse, remedies, prevention } = finding;
  const heads = queue ? blocked : roots;
  const [head] = heads;
  if (!head || !heads.some(drawing.isShown)) return [];
  const tone = finding.expected ? 'faint' : isSerious(finding) ? 'bad' : 'warn';
  const where = options.severalServers && !spansServers(heads) ? ` on ${head.instance.server}` : '';
  const about = withSummary ? span(`  ${summary}`, 'strong') : span(`  ${engineResponse ?? ''}`, 'warn');
  return [
    paragraph([span(titleOf(finding) + where, tone), about], 2),
    ...(engineResponse && withSummary ? [paragraph([span(engineResponse, 'warn')])] : []),
    ...(queue ? queueRows(finding, queue, options) : drawing.rows()),
    ...callRows(callsOf(finding)),
    ...planRows(finding),
    ...causeRows(finding.cause),
    ...finding.hints.map((hint) => paragraph([span('Hint ', 'warn'), span(hint)], 5)),
    ...(options.past && remedies.length > 0 ? [note(PAST_REMEDIES)] : []),
    ...remedies.flatMap((remedy, index) => remedyRows(remedy, index, key, options)),
    ...preventionRows(prevention, key),
  ];
}

type Titled = Pick<Finding, 'kind' | 'lastedMillis' | 'timing' | 'expected'>;

export function titleOf({ kind, lastedMillis, timing, expected }: Titled): string {
  const isUntimed = lastedMillis === 0 && timing === 'at least';
  const age = `${kind === 'contended' ? ', with waits of' : ' for'} ${timed(lastedMillis, timing)}`;
  return `${kind.toUpperCase()}${isUntimed ? '' : age}${expected ? ', as expected' : ''}`;
}

function planRows({ plan }: Finding): Row[] {
  if (plan?.mismatch) return [paragraph([span(`The plan is not this query's: ${plan.mismatch}`, 'warn')], 2)];
  const rows = (plan?.nodes ?? []).map(({ label, line, text }) =>
    paragraph([span(`  ${label}${line === null ? '' : `, line ${line}`}: `, 'strong'), span(text)], 4),
  );
  const causes = (plan?.causes ?? []).flatMap(({ summary, avoid }) => [
    paragraph([span('The cause: ', 'bad'), span(summary)], 2),
    ...(avoid ? [paragraph([span('  To avoid it: ', 'good'), span(avoid)], 2)] : []),
  ]);
  return rows.length > 0 ? [{ line: [span('In the plan:', 'faint')] }, ...rows, ...causes] : [];
}

class Drawing {
  /** With a filter: the matches, and those that they are behind. */
  private readonly shown: Set<Node> | undefined;
  private readonly spansServers: boolean;
  private readonly told = new Set<Node>();

  constructor(
    private readonly finding: Finding,
    private readonly options: TreeOptions,
  ) {
    this.spansServers = spansServers([...finding.roots, ...finding.blocked]);
    const { filter } = options;
    if (!filter) return;
    const parents = new Map<Node, Node[]>();
    for (const [parent, children] of finding.behind)
      for (const child of children) parents.set(child, [parent]);
    const found = [...finding.roots, ...finding.blocked].filter((node) => matches(node, filter));
    this.shown = reachable<Node>(found, (node) => parents.get(node) ?? []);
  }

  isShown = (node: Node): boolean => this.shown?.has(node) ?? true;

  rows = (): Row[] => (this.finding.kind === 'deadlock' ? this.deadlock() : this.trees());

  private trees(): Row[] {
    const roots = this.finding.roots.filter(this.isShown);
    const suspects = new Set(this.finding.suspects);
    const rows = roots.slice(0, this.options.fold).flatMap((root) => {
      const line = [
        span(this.name(root), 'strong'),
        span(`${suspects.has(root) ? ' (a suspect)' : ''} ${predicateOf(root)}`, 'bad'),
        span(`  ${whoOf(root)}`, 'faint'),
      ];
      return [
        ...this.nodeRows(root, line, this.children(root).length > 0 ? '│  ' : '   '),
        ...this.branches(this.children(root), '', 1),
      ];
    });
    const folded = roots.slice(this.options.fold);
    const noun = folded.every((root) => suspects.has(root)) ? 'more suspect' : 'more root';
    return [...rows, ...this.foldRows(`and ${count(folded.length, noun)}`, folded[0])];
  }

  private deadlock(): Row[] {
    const { cycle, roots } = this.finding;
    const drawn = cycle.slice(0, Math.max(MAX_DEPTH, this.options.fold));
    const rows = drawn.flatMap((node, index): Row[] => {
      const closes = index === cycle.length - 1;
      const statement = statementSpans(node);
      const about =
        statement.length > 0
          ? statement
          : [span(node.backend && !node.instance.trace ? `pid ${node.backend.pid}` : '', 'faint')];
      const edge = span(index === 0 ? '┌─▶ ' : '│   ', 'bad');
      return [
        { line: [edge, span(`${this.name(node)}  `, 'strong'), ...about], key: this.keyOf(node), node },
        ...this.lockTakerRows(node, [span('│     ', 'bad')]),
        {
          line: [span(closes ? '└──── ' : '│   ▼ ', 'bad'), ...this.waitSpans(node)],
          indent: [span(closes ? '      ' : '│     ', 'bad')],
        },
      ];
    });
    const folded = cycle.slice(drawn.length);
    rows.push(...this.foldRows(`└──── through ${folded.length} more`, folded.at(-1)));
    const inCycle = new Set<Node>(cycle);
    const others = roots.filter((node) => !inCycle.has(node) && this.isShown(node));
    const behind = roots.flatMap((root) => this.children(root));
    const section = (title: string, body: Row[]): Row[] =>
      body.length > 0 ? [{ line: [span(title, 'faint')] }, ...body] : [];
    return [
      ...rows,
      ...section('Also in the deadlock:', this.branches(others, '', MAX_DEPTH, false)),
      ...section('Stuck behind it:', this.branches(behind, '', 1)),
    ];
  }

  private branches(nodes: Node[], prefix: string, depth: number, withChildren = true): Row[] {
    // A fold of one would take the room of the node that it hides.
    const limit =
      depth > MAX_DEPTH ? 0 : nodes.length === this.options.fold + 1 ? nodes.length : this.options.fold;
    const rows = nodes.slice(0, limit).flatMap((node, index) => {
      const isLast = index === nodes.length - 1;
      const inner = prefix + (isLast ? '   ' : '│  ');
      const children = withChildren ? this.children(node) : [];
      const line = [
        span(prefix + (isLast ? '└─ ' : '├─ '), 'faint'),
        span(`${this.name(node)} `, 'strong'),
        ...this.waitSpans(node),
      ];
      return [
        ...this.nodeRows(node, line, inner + (children.length > 0 ? '│  ' : '   ')),
        ...this.branches(children, inner, depth + 1),
      ];
    });
    const folded = reachable(nodes.slice(limit), (node) => (withChildren ? this.children(node) : []));
    return [...rows, ...this.foldRows(`${prefix}└─ and ${folded.size} more`, nodes[limit])];
  }

  private nodeRows(node: Node, line: Line, under: string): Row[] {
    const statement = statementSpans(node);
    const indent = [span(under, 'faint')];
    return [
      { line, indent, key: this.keyOf(node), node },
      ...(statement.length > 0 ? [{ line: [...indent, ...statement] }] : []),
      ...this.lockTakerRows(node, indent),
    ];
  }

  /** Once for each session that holds what others wait for. */
  private lockTakerRows(node: Node, indent: Line): Row[] {
    const { brief = false } = this.options;
    const session = ownerOf(node);
    if (!node.contended || !session.seen?.lock || this.told.has(session)) return [];
    if (brief && (this.told.size > 0 || node.wait)) return [];
    this.told.add(session);
    return seenRows(node, indent, brief);
  }

  private waitSpans(node: Node): Line {
    const { wait } = node;
    if (!wait) return [];
    const clause = wait.queue?.holders.length === 0 ? `is queued for ${wait.what}` : waitClause(node);
    const notes = [
      !node.owner || wait.kind === 'lock' ? waitedOf(node) : '',
      wait.evidence === 'inferred' ? 'inferred' : '',
    ].filter(Boolean);
    return [span(clause), span(notes.length > 0 ? ` (${notes.join(', ')})` : '', 'faint')];
  }

  private name(node: Node): string {
    const { roots, cycle } = this.finding;
    const isOwn = (member: Node): boolean => ownerOf(member) === node.owner;
    const ownSession = roots.slice(0, 1).some(isOwn) && cycle.every(isOwn);
    if (isQueuedClient(node)) return nameOf(node);
    const isElsewhere = this.spansServers && node.backend;
    return ownSession && node.wait
      ? node.label
      : fullLabel(node) + (isElsewhere ? ` on ${node.instance.server}` : '');
  }

  private foldRows(text: string, hidden: Node | undefined): Row[] {
    return hidden ? [{ line: [span(text, 'faint')], key: `${this.keyOf(hidden)} fold` }] : [];
  }

  private keyOf = (node: Node): string => `${this.finding.key} ${node.id}`;
  private children = (node: Node): Node[] => (this.finding.behind.get(node) ?? []).filter(this.isShown);
}
