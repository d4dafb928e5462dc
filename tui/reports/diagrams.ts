import { evidenceOf, fullLabel, predicateOf } from '../../collector/graph/describe.js';
import { targetsOf, type Node } from '../../collector/graph/node.js';
import { reachable } from '../../collector/graph/reduce.js';
import type { ShowQuery } from '../../collector/text/redact.js';
import type { Finding, LinkedVerdict } from '../../collector/verdict/verdict.js';
import { headline } from '../rows/headline.js';
import { printable } from '../rows/printable.js';
import { fit, plainText, span } from '../rows/text.js';

const QUERY_COLUMNS = 60;

interface Diagram {
  boxes: { name: string; node: Node; lines: string[]; isRoot: boolean }[];
  arrows: { from: string; to: string; label: string; note: string; dashed: boolean }[];
}

export const involvedIn = (findings: Finding[]): Set<Node> =>
  reachable(
    [...findings.flatMap(({ roots }) => roots), ...findings.flatMap(({ blocked }) => blocked)],
    targetsOf,
  );

const captionOf = (verdict: LinkedVerdict): string[] => [
  plainText(headline(verdict)).trim(),
  ...verdict.notices.slice(verdict.status === 'notice' ? 1 : 0).map(({ summary }) => `Notice ${summary}`),
  ...verdict.blindSpots.map(({ what }) => `Blind spot ${what}`),
];

/** Names are ours (n0, n1, …), so that users' text appears only in escaped labels. */
export function diagramOf(findings: Finding[], showQuery: ShowQuery, nodes = involvedIn(findings)): Diagram {
  const roots = new Set(findings.flatMap((finding) => finding.roots));
  const names = new Map([...nodes].map((node, index) => [node, `n${index}`]));
  const linesOf = (node: Node): string[] => {
    const query = !node.owner && node.backend?.query;
    const shown = query ? plainText(fit([span(showQuery(query))], QUERY_COLUMNS)) : '';
    return [
      fullLabel(node),
      node.wait ? '' : predicateOf(node),
      shown && (node.wait ? shown : `latest statement: ${shown}`),
    ].filter(Boolean);
  };
  return {
    boxes: [...names].map(([node, name]) => ({ name, node, lines: linesOf(node), isRoot: roots.has(node) })),
    arrows: [...names].flatMap(([node, from]) =>
      targetsOf(node).flatMap((target) => {
        const to = names.get(target);
        if (!to || !node.wait) return [];
        const { kind, what, needs, on, queue, candidates } = node.wait;
        const notes = [
          queue && !queue.holders.includes(target) && 'queued behind',
          on.length > 1 && (candidates ? 'perhaps' : needs === 'any' && 'any one'),
          evidenceOf(node, target) === 'inferred' && 'inferred',
        ];
        const note = notes.filter(Boolean).join(', ');
        const label = [kind !== 'group' && what, note].filter(Boolean).join(', ');
        return { from, to, label, note, dashed: note !== '' };
      }),
    ),
  };
}

export function dotReport(verdict: LinkedVerdict, showQuery: ShowQuery): string {
  const { boxes, arrows } = diagramOf(verdict.findings, showQuery);
  const escape = (line: string): string => printable(line).replace(/["\\]/g, '\\$&').replaceAll('&', '&amp;');
  const label = (lines: string[]): string => `label="${lines.map(escape).join('\\n')}"`;
  return [
    'digraph waitgraph {',
    `  graph [${label(captionOf(verdict))}, labelloc=t, rankdir=BT];`,
    '  node [shape=box];',
    ...boxes.map(
      ({ name, lines, isRoot }) => `  ${name} [${label(lines)}${isRoot ? ', color=red, penwidth=2' : ''}];`,
    ),
    ...arrows.map(
      (arrow) =>
        `  ${arrow.from} -> ${arrow.to} [${label([arrow.label])}${arrow.dashed ? ', style=dashed' : ''}];`,
    ),
    '}\n',
  ].join('\n');
}

export function mermaidReport(verdict: LinkedVerdict, showQuery: ShowQuery): string {
  const { boxes, arrows } = diagramOf(verdict.findings, showQuery);
  // Mermaid reads HTML, Markdown and directives inside labels, so all but plain characters become entities.
  const escape = (line: string): string =>
    printable(line).replace(/[^\p{L}\p{N} .,()?=-]/gu, (character) => `#${character.codePointAt(0)};`);
  const label = (lines: string[]): string => `"${lines.map(escape).join('<br>')}"`;
  return [
    'flowchart BT',
    `  verdict[${label(captionOf(verdict))}]`,
    ...boxes.map(({ name, lines, isRoot }) => `  ${name}[${label(lines)}]${isRoot ? ':::root' : ''}`),
    ...arrows.map(
      (arrow) =>
        `  ${arrow.from} ${arrow.dashed ? '-.->' : '-->'}${arrow.label && `|${label([arrow.label])}|`} ${arrow.to}`,
    ),
    '  classDef root stroke:red,stroke-width:3px\n',
  ].join('\n');
}
