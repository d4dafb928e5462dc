import { isIdle, type BlindSpot } from '../../agent/observation/types.js';
import { applicationOf } from '../../collector/graph/describe.js';
import { ownerOf, type Node, type Timing } from '../../collector/graph/node.js';
import { duration } from '../../collector/text/words.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { span, type Line } from './text.js';

/** A line of a report or of the dashboard's body. */
export interface Row {
  line: Line;
  /** If set, a long line wraps with this indent instead of being cut. */
  indent?: Line;
  /** Makes it selectable, and keeps it selected while rows come and go. */
  key?: string;
  node?: Node;
}

export const BLANK: Row = { line: [] };
export const joined = (sections: Row[][]): Row[] =>
  sections.filter((rows) => rows.length > 0).flatMap((rows, index) => (index > 0 ? [BLANK, ...rows] : rows));
export const indentOf = (columns: number): Line => [span(' '.repeat(columns))];
export const paragraph = (line: Line, indent = 0): Row => ({ line, indent: indentOf(indent) });
export const note = (text: string): Row => paragraph([span(text, 'faint')]);
/** After a list that was cut short. */
export const moreRows = (hidden: number, indent = ''): Row[] =>
  hidden > 0 ? [{ line: [span(`${indent}and ${hidden} more`, 'faint')] }] : [];

export const queryOf = (node: Node): string | null => node.backend?.query || null;

/** Says which statement it is, since a holder's is often not the one that took the lock. */
export function statementSpans(node: Node): Line {
  if (node.program) return [span(node.program.commandLine, 'code')];
  const query = node.owner && node.wait ? null : queryOf(ownerOf(node));
  if (!query) return [];
  const when = node.wait ? '' : node.backend && isIdle(node.backend) ? 'last statement: ' : 'now running: ';
  return [span(when, 'faint'), span(query, 'code')];
}

export function whoOf(node: Node): string {
  const { backend, prepared, pooled } = node;
  const { user, database } = backend ?? pooled ?? { user: prepared?.owner, database: prepared?.database };
  const client =
    backend && pooled && `for ${pooled.address ?? (pooled.pid ? `process ${pooled.pid}` : 'a local client')}`;
  return [[user, database].filter(Boolean).join('@'), applicationOf(node), client].filter(Boolean).join(' ');
}

export const timed = (millis: number, timing: Timing): string =>
  `${timing === 'exact' ? '' : `${timing} `}${duration(millis)}`;

export function waitedOf({ wait }: Node): string {
  if (!wait || !wait.waitedMillis || wait.atRest) return '';
  return timed(wait.waitedMillis, wait.timing);
}

/** Most users have this one all the time, so it gets one line. */
const SQL_ALONE = 'SQL alone hides stopped backends and stalled clients; add --ssh.';

export function blindSpotRows(blindSpots: BlindSpot[], inFull = false): Row[] {
  return blindSpots.flatMap(({ what, fix, minor, lacks }) => {
    const label = span('Blind spot ', minor ? 'faint' : 'warn');
    if (minor && lacks === 'processes' && !inFull)
      return { line: [label, span(SQL_ALONE, 'faint')], key: what };
    return [
      { ...paragraph([label, span(what)], 2), key: what },
      paragraph([span('  Fix: ', 'faint'), span(fix)], 2),
    ];
  });
}

const TITLES_SHOWN = 20;

/** The sessions of servers that we could not connect to; the idle ones last. */
export function titleRows({ nodes }: LinkedVerdict): Row[] {
  const rank = ({ activity }: Node): number =>
    activity === 'idle in transaction' ? 0 : activity === 'idle' ? 2 : 1;
  const sessions = nodes
    .flatMap((node) =>
      node.backend && node.instance.source === 'titles' ? { node, backend: node.backend } : [],
    )
    .sort((a, b) => rank(a.node) - rank(b.node));
  if (sessions.length === 0) return [];
  const rows = sessions.slice(0, TITLES_SHOWN).map(({ node, backend }): Row => {
    const { pid, type, query, state, waitEvent, process } = backend;
    const doing = [
      type !== 'client backend' && type,
      query ?? state ?? process?.doing,
      waitEvent && 'waiting for a lock',
      node.activity === 'stopped' && 'stopped',
    ]
      .filter(Boolean)
      .join(', ');
    return {
      line: [span(`  pid ${pid}  `, 'strong'), span(doing), span(`  ${whoOf(node)}`, 'faint')],
      key: `title ${node.id}`,
      node,
    };
  });
  const more = moreRows(sessions.length - TITLES_SHOWN, '  ');
  return [{ line: [span('Process titles:', 'faint')] }, ...rows, ...more];
}

export function matches(node: Node, filter: string): boolean {
  const { backend, label, wait, instance } = node;
  const { pid, client } = backend ?? {};
  const fields = [label, pid, whoOf(node), client, queryOf(node), wait?.what, instance.server];
  return fields.join('\n').toLowerCase().includes(filter.toLowerCase());
}
