import { groupBy } from '../../agent/collections.js';
import { wantedLock } from '../graph/claims.js';
import { isHeldUp } from '../graph/describe.js';
import {
  hasWait,
  isFrozen,
  isProcess,
  isQueuedClient,
  ownerOf,
  type Node,
  type Process,
  type Wait,
  type Waiting,
} from '../graph/node.js';
import { inSameStatement } from '../graph/wait-graph.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import { TIME_KINDS, type TimeKind, type Use } from './use.js';

/** A process, and what it does at the instant of a look. */
export interface ActivePart extends Pick<Use, 'kind' | 'wait'> {
  node: Node;
}

/** Equal for a leader and its workers, and for a coordinator backend and its executors. */
export const sessionIdOf = (node: Node): string => node.session ?? ownerOf(node).session ?? ownerOf(node).id;

/** Each active session once, with those of its processes that set its pace. */
export function activeSessions(verdict: LinkedVerdict): { head: Node; parts: ActivePart[] }[] {
  const processes = verdict.nodes.filter(isProcess);
  const sessions = [...groupBy(processes, sessionIdOf).values()].flatMap((members) => {
    const head = members.find(({ owner }) => !owner) ?? members[0];
    // The executors of an open cursor stay in mid-statement while their session idles.
    if (!head.owner && head.backend.state?.startsWith('idle') && !waitOf(head)) return [];
    const parts = members.filter(isActive).map(classify);
    const first = parts.reduce((least, part) => Math.min(least, precedenceOf(part)), Infinity);
    return parts.length > 0 ? { head, parts: parts.filter((part) => precedenceOf(part) === first) } : [];
  });
  const clients = queuedClientsIn(verdict).map((node) => ({
    head: node,
    parts: [{ node, kind: 'Pool' as const, wait: 'Pool/queue' }],
  }));
  return [...sessions, ...clients];
}

export const queuedClientsIn = ({ nodes }: LinkedVerdict): Waiting[] =>
  nodes.filter(hasWait).filter((node) => isQueuedClient(node) && isHeldUp(node));

/** One part that is locked out or stopped holds up the whole query. Parts that wait for each other say the least. */
function precedenceOf({ kind, node }: ActivePart): number {
  if (kind === 'Lock' || isFrozen(node)) return 0;
  return kind === 'IPC' ? 3 : kind === 'Unseen' ? 2 : 1;
}

/** Locks are read a moment after sessions. To count a brief wait that either shows would count it too often. */
const waitOf = ({ wait, backend }: Process): Wait | null =>
  wait && !wait.atRest && (!wait.passing || backend.state === null) ? wait : null;

function isActive(node: Process): boolean {
  const { state } = node.backend;
  return (
    waitOf(node) !== null ||
    ((state === 'active' || state === 'fastpath function call') && node.event !== 'idle')
  );
}

const KINDS = new Set<string>(TIME_KINDS);

function classify(node: Process): ActivePart {
  const part = (type: string, name: string): ActivePart => ({
    node,
    kind: KINDS.has(type) ? (type as TimeKind) : 'Other',
    wait: `${type}/${name}`,
  });
  const { activity, backend } = node;
  const [event, wait] = [backend.waitEvent, waitOf(node)];
  if (activity === 'stopped') return part('Other', 'stopped');
  if (wait?.kind === 'lock') return part('Lock', wantedLock(node)?.type ?? event?.name ?? 'lock');
  if (event) return part(event.type, event.name);
  // The waits that an engine does not report are for its client or for another process.
  if (wait) return part(wait.kind === 'client' ? 'Client' : 'IPC', wait.kind);
  if (activity === 'in I/O') return part('IO', 'uninterruptible');
  if (activity === 'sleeping') return part('Timeout', 'sleeping');
  if (node.processor === 'asleep') return part('Other', 'asleep in the kernel');
  if (node.processor === 'starved') return part('Other', 'starved of a processor');
  // A statement that began since the last look has had a processor. An older one may have slept ever since.
  if (activity === 'working' && !node.processor && inSameStatement(node))
    return { node, kind: 'Unseen', wait: 'no wait event' };
  const kind = activity === 'unseen' ? 'Unseen' : 'CPU';
  return { node, kind, wait: kind };
}
