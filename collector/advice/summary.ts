import { distinct } from '../../agent/collections.js';
import { isClientSession, ownerOf, type Node, type WaitKind } from '../graph/node.js';
import { eventRuleOf } from '../graph/lasting.js';
import type { FindingGraph } from '../graph/findings.js';
import { capitalised, count, listOf } from '../text/words.js';
import { fullLabel, predicateOf, sessionsOf, spansServers, waitClause } from '../graph/describe.js';

export const hasWait = (nodes: Node[], ...kinds: WaitKind[]): boolean =>
  nodes.some(({ wait }) => wait && kinds.includes(wait.kind));

/** One plain sentence. It quotes no query, so it is safe in every format. */
export function summarise(finding: FindingGraph): string {
  const { kind, cycle, roots, blocked } = finding;
  // The order of a queue is often a guess, but no root or cycle rests on an unconfirmed one.
  const isGuess = ({ wait }: Node): boolean => wait!.evidence === 'inferred' && !wait!.queue;
  const guessed =
    kind === 'deadlock'
      ? cycle.some(isGuess)
      : roots[0]!.backend &&
        !roots[0]!.contended &&
        blocked.every((node) => !node.wait!.on.includes(roots[0]!) || isGuess(node));
  const sentence = kind === 'deadlock' ? summariseDeadlock(finding) : summariseBlocking(finding);
  return `${capitalised(sentence)}${guessed ? ' (inferred)' : ''}.`;
}

function summariseDeadlock({ roots, cycle, blocked }: FindingGraph): string {
  const sessions = sessionsOf(roots);
  const members = new Set(sessions);
  const others = sessionsOf(blocked).filter((session) => !members.has(session)).length;
  const tail =
    others > 0 ? `, and ${count(others, 'more session')} ${others > 1 ? 'wait' : 'waits'} behind` : '';
  if (sessions.length > 1) {
    const objects = distinct(cycle.flatMap(({ wait }) => wait!.object ?? []));
    return `${listOf(sessions.map(fullLabel))} wait for each other${routeOf(roots, cycle)}${objects.length > 0 ? `, over ${listOf(objects, 2)}` : ''}${tail}`;
  }
  if (hasWait(roots, 'parallel')) return summariseParallelDeadlock(sessions[0]!, cycle) + tail;
  const crossed = cycle
    .filter(({ wait }) => wait!.kind === 'motion-receive' && wait!.detail)
    .sort((a, b) => a.wait!.what.localeCompare(b.wait!.what));
  const shared = hasWait(roots, 'shared-scan');
  const speakers = (shared || crossed.length === 0 ? cycle : crossed).slice(0, 2);
  const name = (node: Node): string => (node.owner ? node.label : 'the coordinator backend');
  const clauses = speakers.map((node) => `${name(node)} ${waitClause(node)}`);
  return `${shared ? 'shared-scan' : 'motion'} deadlock in the query of ${sessions[0]!.label}: ${clauses.join(', and ')}${tail}`;
}

function routeOf(members: Node[], cycle: Node[]): string {
  if (spansServers(members)) return ' across servers';
  const waiters = members.filter(({ wait }) => wait!.kind !== 'dispatch');
  if (new Set(waiters.map(({ instance }) => instance.segment)).size > 1) return ' across segments';
  if (hasWait(cycle, 'connection')) return ' through a connection to the same server';
  return hasWait(cycle, 'buffer-pin') ? ' through a buffer pin' : '';
}

function summariseParallelDeadlock(leader: Node, cycle: Node[]): string {
  const rule = eventRuleOf(leader);
  const worker = cycle.find((node) => node.owner);
  const story =
    rule?.by === 'participants' && worker?.wait!.on[0] === leader
      ? `${worker.label} is blocked emitting tuples, while the leader, which would read them, waits for it at the barrier for ${rule.phase}`
      : cycle.map((node) => `${node.label} ${waitClause(node)}`).join(', and ');
  return `parallel-query deadlock in the query of ${leader.label}: ${story}`;
}

function summariseBlocking({ kind, roots, blocked, behind, suspects }: FindingGraph): string {
  const root = roots[0]!;
  const first = behind.get(root)?.[0] ?? blocked[0]!;
  const sessions = sessionsOf(blocked);
  if (suspects.includes(root)) return `${fullLabel(first)} ${waitClause(first)}`;
  if (first.wait!.kind === 'unknown') {
    if (first.backend!.session === null)
      return `${fullLabel(first)} waits on ${first.wait!.what}, and what can end that is unknown`;
    return `the ${count(blocked.length, 'process')} of the query of ${ownerOf(first).label} make no progress, and what they wait for cannot be seen`;
  }
  if (kind === 'orphaned') {
    return `${fullLabel(first)} waits in vain, because ${root.label} ${predicateOf(root)}${sessions.length > 1 ? `; ${count(sessions.length, 'session')} are stuck` : ''}`;
  }
  if (root.kind === 'client' && sessions.length === 1)
    return `${fullLabel(first)} ${waitClause(first)}, but ${root.label} ${predicateOf(root)}`;
  const rootSessions = new Set(sessionsOf(roots));
  const others = sessions.filter((session) => !rootSessions.has(session));
  const object = blocked.find(({ wait }) => wait!.object)?.wait!.object;
  const victims =
    others.length > 0
      ? `${others.length === 1 && !isClientSession(others[0]!) ? fullLabel(others[0]!) : count(others.length, 'session')}${object ? ` on ${object}` : ''}`
      : `${count(blocked.length, 'process')} of its own query`;
  const fellows = roots.slice(1).filter((other) => !suspects.includes(other));
  const company =
    fellows.length > 0
      ? `, with ${fellows.length === 1 ? fullLabel(fellows[0]!) : `${fellows.length} others`},`
      : '';
  return `${fullLabel(root)} ${predicateOf(root)} and${company} blocks ${victims}`;
}
