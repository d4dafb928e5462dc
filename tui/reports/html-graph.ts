import { createRequire } from 'node:module';
import type { Picture } from '../../collector/report/report.js';
import { plainText, span, widthOf, wrap } from '../rows/text.js';
import { markup, notDrawn, type Markup } from './html-markup.js';

const BOX_COLUMNS = 34;
const MAX_LINES = 8;
/** Of a 12px monospace font. */
const CELL = { width: 7.3, height: 16 };
const PADDING = 8;
/** A graph that must shrink further than this to fit is also told as a list. */
const SMALLEST_SCALE = 0.75;
const PAGE = { margins: 48, width: 1200 };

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

/** Straight into each end, and rounded at the bends between. */
function pathThrough([first, ...rest]: Point[]): Markup {
  const bends = rest.slice(0, -1).map(({ x, y }, index) => {
    const next = rest[index + 1]!;
    const share = index === rest.length - 2 ? 0.8 : 0.5;
    return markup` Q${x},${y} ${x + (next.x - x) * share},${y + (next.y - y) * share}`;
  });
  return markup`M${first!.x},${first!.y}${bends} L${rest.at(-1)!.x},${rest.at(-1)!.y}`;
}

/** `id` tells it from the page's other graphs. */
export function graphFigure(picture: Picture, id: string): Markup {
  const { boxes, arrows: labelled, hidden } = picture;
  // Only a page needs it, and reports are made without awaiting.
  const dagre = createRequire(import.meta.url)('@dagrejs/dagre') as Dagre;
  // A motion has too many such arrows to write it on each.
  const arrows = labelled.map((arrow) => ({ ...arrow, note: arrow.note.replace(/any one(, )?/, '') }));
  const hasAnyOne = labelled.some(({ note }) => note.includes('any one'));
  const graph = new dagre.Graph();
  graph.setGraph({ rankdir: 'BT', nodesep: 18, ranksep: 44, edgesep: 12, marginx: 4, marginy: 4 });

  const wrapped = boxes.map(({ name, isGroup, isRoot, lines: whole }) => {
    const lines = whole
      .flatMap((text) => wrap([span(text.slice(0, BOX_COLUMNS * MAX_LINES))], BOX_COLUMNS))
      .slice(0, MAX_LINES);
    const width = Math.max(...lines.map(widthOf)) * CELL.width + 2 * PADDING;
    graph.setNode(name, { width, height: lines.length * CELL.height + 2 * PADDING });
    return { name, isGroup, isRoot, texts: lines.map(plainText) };
  });
  for (const { from, to, note } of arrows)
    graph.setEdge(from, to, note ? { width: note.length * 6.2, height: CELL.height, labelpos: 'c' } : {});
  dagre.layout(graph);

  const drawnArrows = arrows.map(({ from, to, note, label, dashed, isInCycle }) => {
    const { points, x, y } = graph.edge(from, to);
    const tone = isInCycle ? 'cycle' : 'plain';
    return markup`<g class="arrow ${tone}${dashed && ' dashed'}"><title>${label}</title><path d="${pathThrough(points)}" marker-end="url(#${id}-${tone})"/>${
      note && markup`<text x="${x}" y="${y + 4}">${note}</text>`
    }</g>\n`;
  });
  const drawnBoxes = wrapped.map(({ name, isGroup, isRoot, texts }) => {
    const { x, y, width, height } = graph.node(name);
    const lines = texts.map(
      (line, row) => markup`<text x="${PADDING}" y="${PADDING + 12 + row * CELL.height}">${line}</text>`,
    );
    return markup`<g class="box${isRoot && ' root'}${isGroup && ' group'}" transform="translate(${x - width / 2},${y - height / 2})"><rect width="${width}" height="${height}" rx="6"/>${lines}</g>\n`;
  });
  const { width, height } = graph.graph();
  const heads = ['plain', 'cycle'].map(
    (tone) =>
      markup`<marker id="${id}-${tone}" class="${tone}" viewBox="0 0 10 10" refX="10" refY="5" markerWidth="10" markerHeight="10" markerUnits="userSpaceOnUse" orient="auto"><path d="M0,0 L10,5 L0,10z"/></marker>`,
  );
  return markup`<figure><svg id="${id}" role="img" aria-label="The wait-for graph" viewBox="0 0 ${width} ${height}" style="max-width:${width}px"><defs>${heads}</defs>\n${drawnArrows}${drawnBoxes}</svg>
<figcaption>An arrow points from a waiter to what it waits for.${boxes.some(({ isRoot }) => isRoot) && ' Roots are red.'}${arrows.some(({ isInCycle }) => isInCycle) && ' The red arrows are one cycle.'}${hasAnyOne && ' Of dashed arrows with no label, any one would let the waiter go on.'}${notDrawn(hidden)}</figcaption>${graphAsList(picture, id, width * SMALLEST_SCALE)}</figure>`;
}

/** Shown where the page is narrower than `leastWidth`. */
function graphAsList({ boxes, arrows }: Picture, id: string, leastWidth: number): Markup {
  const titles = new Map(boxes.map(({ name, lines }) => [name, lines[0]]));
  const items = boxes.map(({ name, isRoot, lines: [title, ...more] }) => {
    const targets = arrows
      .filter(({ from }) => from === name)
      .map(
        ({ to, note, isInCycle }) =>
          markup`<div${isInCycle && markup` class="in-cycle"`}>→ ${titles.get(to)}${note && ` (${note})`}</div>`,
      );
    const lines = more.map((line) => markup`<div>${line.slice(0, BOX_COLUMNS * MAX_LINES)}</div>`);
    return markup`<li${isRoot && markup` class="is-root"`}><b>${title}</b>${lines}${targets}</li>`;
  });
  const hiding = markup`<style>@media (min-width: ${Math.ceil(leastWidth) + PAGE.margins}px) { #${id}-list { display: none } }</style>`;
  return markup`${leastWidth <= PAGE.width && hiding}<ul class="graph-list" id="${id}-list">${items}</ul>`;
}
