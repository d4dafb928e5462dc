import { distinct } from '../../agent/collections.js';
import { ownerOf, type Node, type WaitKind } from '../graph.js';
import type { Tangle } from '../tangles.js';
import { capitalised, count, listOf } from '../words.js';
import { fullLabel, predicateOf, sessionsOf, waitClause } from './describe.js';

export const hasWait = (nodes: Node[], ...kinds: WaitKind[]): boolean =>
  nodes.some(({ wait }) => wait && kinds.includes(wait.kind));

/** One plain sentence. It quotes no query, so it is safe in every format. */
export function summarise(tangle: Tangle): string {
  return `${capitalised(tangle.kind === 'deadlock' ? summariseDeadlock(tangle) : summariseBlocking(tangle))}.`;
}

function summariseDeadlock({ roots, cycle, blocked }: Tangle): string {
  const sessions = sessionsOf(roots);
  const members = new Set(sessions);
  const others = sessionsOf(blocked).filter((session) => !members.has(session)).length;
  const tail =
    others > 0 ? `, and ${count(others, 'more session')} ${others > 1 ? 'wait' : 'waits'} behind` : '';
  if (sessions.length > 1) {
    const objects = distinct(cycle.flatMap(({ wait }) => wait!.object ?? []));
    const across = new Set(roots.map((node) => node.instance.segment)).size > 1 ? ' across segments' : '';
    return `${listOf(sessions.map(fullLabel))} wait for each other${across}${objects.length > 0 ? `, over ${listOf(objects, 2)}` : ''}${tail}`;
  }
  const crossed = cycle
    .filter(({ wait }) => wait!.kind === 'motion-receive' && wait!.detail)
    .sort((a, b) => a.wait!.what.localeCompare(b.wait!.what));
  const shared = hasWait(roots, 'shared-scan');
  const speakers = (shared || crossed.length === 0 ? cycle : crossed).slice(0, 2);
  const name = (node: Node): string => (node.owner ? node.label : 'the coordinator backend');
  const clauses = speakers.map((node) => `${name(node)} ${waitClause(node)}`);
  return `${shared ? 'shared-scan' : 'motion'} deadlock in the query of ${sessions[0]!.label}: ${clauses.join(', and ')}${tail}`;
}

function summariseBlocking({ kind, roots, blocked, behind }: Tangle): string {
  const root = roots[0]!;
  const first = behind.get(root)?.[0] ?? blocked[0]!;
  const sessions = sessionsOf(blocked);
  if (first.wait!.kind === 'unknown') {
    return `the ${count(blocked.length, 'process')} of the query of ${ownerOf(first).label} make no progress, and what they wait for cannot be seen`;
  }
  if (kind === 'orphaned') {
    return `${fullLabel(first)} waits in vain, because ${root.label} ${predicateOf(root)}${sessions.length > 1 ? `; ${count(sessions.length, 'session')} are stuck` : ''}`;
  }
  const rootSessions = new Set(sessionsOf(roots));
  const others = sessions.filter((session) => !rootSessions.has(session));
  const object = blocked.find(({ wait }) => wait!.object)?.wait!.object;
  const victims =
    others.length > 0
      ? `${count(others.length, 'session')}${object ? ` on ${object}` : ''}`
      : `${count(blocked.length, 'process')} of its own query`;
  const company =
    roots.length > 1
      ? `, with ${roots.length === 2 ? fullLabel(roots[1]!) : `${roots.length - 1} others`},`
      : '';
  return `${fullLabel(root)} ${predicateOf(root)} and${company} blocks ${victims}`;
}
