import { createRequire } from 'node:module';
import { waitClause } from '../../collector/graph/describe.js';
import { isGroup, targetsOf, type Node } from '../../collector/graph/node.js';
import { count } from '../../collector/text/words.js';
import type { Verdict } from '../../collector/verdict/verdict.js';
import { plainText, span, widthOf, wrap } from '../rows/text.js';
import { diagramOf, involvedIn } from './diagrams.js';
import { markup, type Markup } from './html-markup.js';
import type { ShowQuery } from './json.js';

/** Beyond these a picture cannot be read, and the layout gets slow. */
const MAX_BOXES = 40;
const ROOTS_SHOWN = 12;
const WAITERS_SHOWN = 4;
const BOX_COLUMNS = 34;
const MAX_LINES = 8;
/** Of a 12px monospace font. */
const CELL = { width: 7.3, height: 16 };
const PADDING = 8;

type Point = { x: number; y: number };
type Size = { width: number; height: number };

/** The part of dagre that we use. Its own declarations do not resolve under Node's rules for modules. */
interface Layout {
  setGraph(options: object): void;
  setNode(name: string, size: Size): void;
  setEdge(from: string, to: string, label: object): void;
  graph(): Size;
  node(name: string): Point & Size;
  edge(from: string, to: string): Point & { points: Point[] };
}
type Dagre = { Graph: new () => Layout; layout(graph: Layout): void };

/** Cycles, then roots, then the first few behind each, and the groups that join them. */
function mostTelling({ findings }: Verdict, all: Set<Node>): Set<Node> {
  if (all.size <= MAX_BOXES / 2) return all;
  const shown = new Set<Node>();
  const show = (nodes: readonly Node[]): void => {
    for (const node of nodes) {
      if (shown.size >= MAX_BOXES) return;
      shown.add(node);
      if (!isGroup(node)) show(targetsOf(node).filter(isGroup).slice(0, WAITERS_SHOWN));
    }
  };
  for (const { cycle, roots, behind, blocked, queue } of findings) {
    if (queue) show(blocked.slice(0, WAITERS_SHOWN).flatMap((node) => [...targetsOf(node), node]));
    show([...cycle, ...roots.slice(0, ROOTS_SHOWN)]);
    for (const node of shown) show(behind.get(node)?.slice(0, WAITERS_SHOWN) ?? []);
  }
  return shown;
}

/** Straight into each end, and rounded at the bends between. */
function pathThrough([first, ...rest]: Point[]): Markup {
  const bends = rest.slice(0, -1).map(({ x, y }, index) => {
    const next = rest[index + 1]!;
    const share = index === rest.length - 2 ? 0.8 : 0.5;
    return markup` Q${x},${y} ${x + (next.x - x) * share},${y + (next.y - y) * share}`;
  });
  return markup`M${first!.x},${first!.y}${bends} L${rest.at(-1)!.x},${rest.at(-1)!.y}`;
}

export function graphFigure(verdict: Verdict, showQuery: ShowQuery): Markup {
  // Only a page needs it, and reports are made without awaiting.
  const dagre = createRequire(import.meta.url)('@dagrejs/dagre') as Dagre;
  const all = involvedIn(verdict);
  const shown = mostTelling(verdict, all);
  const { boxes, arrows: labelled } = diagramOf(verdict, showQuery, shown);
  // A motion has too many such arrows to write it on each.
  const arrows = labelled.map((arrow) => ({ ...arrow, note: arrow.note.replace(/any one(, )?/, '') }));
  const hasAnyOne = labelled.some(({ note }) => note.includes('any one'));
  const graph = new dagre.Graph();
  graph.setGraph({ rankdir: 'BT', nodesep: 18, ranksep: 44, edgesep: 12, marginx: 4, marginy: 4 });

  const texts = boxes.map(({ name, node, lines: [label, ...more] }) => {
    const lines = [label!, ...(node.wait && !isGroup(node) ? [waitClause(node)] : []), ...more]
      .flatMap((text) => wrap([span(text.slice(0, BOX_COLUMNS * MAX_LINES))], BOX_COLUMNS))
      .slice(0, MAX_LINES);
    const width = Math.max(...lines.map(widthOf)) * CELL.width + 2 * PADDING;
    graph.setNode(name, { width, height: lines.length * CELL.height + 2 * PADDING });
    return lines.map(plainText);
  });
  for (const { from, to, note } of arrows)
    graph.setEdge(from, to, note ? { width: note.length * 6.2, height: CELL.height, labelpos: 'c' } : {});
  dagre.layout(graph);

  const nodeOf = new Map(boxes.map(({ name, node }) => [name, node]));
  const nextInCycle = new Map(
    verdict.findings.flatMap(({ cycle }) =>
      cycle.map((node, index) => [node, cycle[(index + 1) % cycle.length]!]),
    ),
  );
  const cycleEdges = new Map<Node, Node>();
  for (const [node, next] of nextInCycle) {
    const direct = targetsOf(node).includes(next);
    const hop = direct
      ? next
      : targetsOf(node).find((group) => isGroup(group) && targetsOf(group).includes(next));
    if (hop) cycleEdges.set(node, hop);
    if (hop && !direct) cycleEdges.set(hop, next);
  }

  const drawnArrows = arrows.map(({ from, to, note, label, dashed }) => {
    const { points, x, y } = graph.edge(from, to);
    const tone = cycleEdges.get(nodeOf.get(from)!) === nodeOf.get(to) ? 'cycle' : 'plain';
    return markup`<g class="arrow ${tone}${dashed && ' dashed'}"><title>${label}</title><path d="${pathThrough(points)}" marker-end="url(#${tone})"/>${
      note && markup`<text x="${x}" y="${y + 4}">${note}</text>`
    }</g>\n`;
  });
  const drawnBoxes = boxes.map(({ name, node, isRoot }, index) => {
    const { x, y, width, height } = graph.node(name);
    const lines = texts[index]!.map(
      (line, row) => markup`<text x="${PADDING}" y="${PADDING + 12 + row * CELL.height}">${line}</text>`,
    );
    return markup`<g class="box${isRoot && ' root'}${isGroup(node) && ' group'}" transform="translate(${x - width / 2},${y - height / 2})"><rect width="${width}" height="${height}" rx="6"/>${lines}</g>\n`;
  });
  const { width, height } = graph.graph();
  const heads = ['plain', 'cycle'].map(
    (tone) =>
      markup`<marker id="${tone}" viewBox="0 0 10 10" refX="10" refY="5" markerWidth="10" markerHeight="10" markerUnits="userSpaceOnUse" orient="auto"><path d="M0,0 L10,5 L0,10z"/></marker>`,
  );
  const hidden = [...all].filter((node) => !shown.has(node) && !isGroup(node)).length;
  return markup`<figure><div class="scroll"><svg id="graph" role="img" aria-label="The wait-for graph" viewBox="0 0 ${width} ${height}" style="max-width:${width}px;min-width:${width * 0.7}px"><defs>${heads}</defs>\n${drawnArrows}${drawnBoxes}</svg></div>
<figcaption>An arrow points from a waiter to what it waits for. Roots are red${nextInCycle.size > 0 && ', and the red arrows are one cycle'}.${hasAnyOne && ' Of dashed arrows with no label, any one would let the waiter go on.'}${hidden > 0 && ` ${count(hidden, 'more process')} ${hidden > 1 ? 'are' : 'is'} not drawn.`}</figcaption></figure>`;
}
