import { groupBy, type NonEmpty } from '../../agent/collections.js';
import { applicationOf, isHeldUp, nameOf, waitClause } from '../../collector/graph/describe.js';
import { isGroup, targetsOf, type Node } from '../../collector/graph/node.js';
import type { Picture } from '../../collector/report/report.js';
import type { ShowQuery } from '../../collector/text/redact.js';
import { ShapeCache } from '../../collector/text/statement-shape.js';
import { count } from '../../collector/text/words.js';
import type { Finding } from '../../collector/verdict/verdict.js';
import { diagramOf, involvedIn } from './diagrams.js';

/** Beyond these a picture cannot be read, and the layout gets slow. */
const MAX_BOXES = 40;
const ROOTS_SHOWN = 12;
const WAITERS_SHOWN = 4;

/** Sessions that wait in one place of a finding with one statement, and that nobody else is behind. The first stands for all. */
function likeWaiters(findings: Finding[], statementKeyOf: (node: Node) => string): NonEmpty<Node>[] {
  return findings.flatMap(({ behind, queue, blocked }) =>
    (queue ? [blocked] : [...behind.values()]).flatMap((siblings) => {
      const leaves = siblings.filter((node) => isHeldUp(node) && !node.owner && !behind.has(node));
      const keyOf = (node: Node): string => `${queue ? '' : node.wait?.what}\0${statementKeyOf(node)}`;
      return [...groupBy(leaves, keyOf).values()].filter((alike) => alike.length > 1);
    }),
  );
}

/** Cycles, then roots, then the first few behind each, and the groups that join them. */
function nodesToDraw(findings: Finding[], all: Set<Node>): Set<Node> {
  if (all.size <= MAX_BOXES / 2) return all;
  const shown = new Set<Node>();
  const first = (nodes: readonly Node[] = []): Node[] =>
    nodes.filter((node) => all.has(node)).slice(0, WAITERS_SHOWN);
  const show = (nodes: readonly Node[]): void => {
    for (const node of nodes) {
      if (shown.size >= MAX_BOXES) return;
      shown.add(node);
      if (!isGroup(node)) show(first(targetsOf(node).filter(isGroup)));
    }
  };
  for (const { cycle, roots, behind, blocked, queue } of findings) {
    if (queue) show(first(blocked).flatMap((node) => [...first(targetsOf(node)), node]));
    show([...cycle, ...roots.slice(0, ROOTS_SHOWN)]);
    for (const node of shown) show(first(behind.get(node)));
  }
  return shown;
}

function cycleEdgesOf(findings: Finding[]): Map<Node, Node> {
  const edges = new Map<Node, Node>();
  for (const { cycle } of findings)
    for (const [index, node] of cycle.entries()) {
      const next = cycle[(index + 1) % cycle.length]!;
      const direct = targetsOf(node).includes(next);
      const hop = direct
        ? next
        : targetsOf(node).find((group) => isGroup(group) && targetsOf(group).includes(next));
      if (hop) edges.set(node, hop);
      if (hop && !direct) edges.set(hop, next);
    }
  return edges;
}

/** An executor is named by its slice and its session, but `ps` and a debugger need its own pid. */
const ownPidOf = ({ backend, owner, label }: Node): string[] =>
  backend && owner && !label.includes(String(backend.pid)) ? [`runs as pid ${backend.pid}`] : [];

export function pictureOf(findings: Finding[], showQuery: ShowQuery): Picture {
  const shapes = new ShapeCache();
  const statementKeyOf = (node: Node): string =>
    `${applicationOf(node)}\0${shapes.of(node.backend?.query ?? '')}`;
  const folds = new Map(likeWaiters(findings, statementKeyOf).map((alike) => [alike[0], alike]));
  const folded = new Set([...folds.values()].flatMap((alike) => alike.slice(1)));
  const unfolded = [...involvedIn(findings)].filter((node) => !folded.has(node));
  const awaited = new Set(unfolded.filter((node) => !isGroup(node)).flatMap(targetsOf));
  for (const node of awaited) if (isGroup(node)) for (const target of targetsOf(node)) awaited.add(target);
  const all = new Set(unfolded.filter((node) => !isGroup(node) || awaited.has(node)));
  const shown = nodesToDraw(findings, all);
  const { boxes, arrows } = diagramOf(findings, showQuery, shown);
  const nodeOf = new Map(boxes.map(({ name, node }) => [name, node]));
  const cycleEdges = cycleEdgesOf(findings);
  // The first in line for a row waits for something else than the rest, but is counted with them everywhere else.
  const drawnApart = new Set(
    [...shown].filter((node) => isHeldUp(node) && !folds.has(node)).map(statementKeyOf),
  );
  const titleOf = (node: Node, label: string): string => {
    const [alike, application] = [folds.get(node), applicationOf(node)];
    const noun = `${drawnApart.has(statementKeyOf(node)) ? 'more ' : ''}${node.backend ? 'session' : 'client'}`;
    if (alike) return `${count(alike.length, noun)}${application ? ` (${application})` : ''}`;
    return node.backend && !node.owner ? nameOf(node) : label;
  };
  return {
    boxes: boxes.map(({ name, node, isRoot, lines: [label, ...more] }) => ({
      name,
      isRoot,
      isGroup: isGroup(node),
      lines: [
        titleOf(node, label!),
        ...ownPidOf(node),
        ...(node.wait && !isGroup(node) ? [(folds.has(node) ? 'each ' : '') + waitClause(node)] : []),
        ...more,
      ],
    })),
    arrows: arrows.map((arrow) => ({
      ...arrow,
      isInCycle: cycleEdges.get(nodeOf.get(arrow.from)!) === nodeOf.get(arrow.to),
    })),
    hidden: [...all]
      .filter((node) => !shown.has(node) && !isGroup(node))
      .reduce((sum, node) => sum + (folds.get(node)?.length ?? 1), 0),
  };
}
