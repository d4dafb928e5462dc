import { ageOf } from '../graph/describe.js';
import type { Node, Process } from '../graph/node.js';
import { inSameState, type WaitGraph } from '../graph/wait-graph.js';
import { count } from '../text/words.js';

/** What is no finding, but is not fine either. A notice never pages. */
export interface Notice {
  kind: string;
  /** The worst first. Many of one kind fold into one notice. */
  nodes: Node[];
  /** The named server, where `nodes` may not tell it. */
  server?: string;
  summary: string;
  advice: string | null;
  /** It is about work that holds nobody up, and that nothing holds up. */
  isCalm?: boolean;
  /** The user has named its sessions as normal. */
  expected?: true;
}

export interface EndedDeadlocks {
  server: string;
  database: string;
  count: number;
  at: number;
}

/** What answers at an address is no longer the server that it was, or has a new role. */
export interface ServerChange {
  kind: 'restarted' | 'promoted' | 'replaced';
  server: string;
  /** The same, unless the server was named with several hosts. */
  formerServer: string;
  /** Of the one that answers now. */
  identity: string;
  summary: string;
  at: number;
}

export interface NoticeContext {
  recentDeadlocks: EndedDeadlocks[];
  recentChanges: ServerChange[];
  graph: WaitGraph;
  /** The users' sessions that no finding accounts for. */
  sessions: Process[];
  /** The prepared transactions that nobody waits for. */
  prepared: Node[];
  stuckAfterMillis: number;
}

/** A check that goes by more than two looks. */
export interface RememberingCheck {
  /** Another look may well change its answer. */
  readonly isInDoubt: boolean;
  next: NoticeCheck;
}

export type NoticeCheck = (context: NoticeContext) => Notice | Notice[];

const SHOWN_MILLIS = 60_000;

/** What has happened of late, and still gets its notice. */
export const recent = <T extends { at: number }>(happenings: T[], now: number): T[] =>
  happenings.filter(({ at }) => now - at < SHOWN_MILLIS);

/** In both looks, and not because it is held. */
export const idlesInTransaction = (node: Process): boolean =>
  node.activity === 'idle in transaction' && inSameState(node) && !node.backend.hold;

/** Those whose age has reached the limit, the oldest first. */
export function olderThan<T extends Node>(
  limitMillis: number,
  nodes: T[],
  since: (node: T) => number | null | undefined,
): T[] {
  const age = (node: T): number => ageOf(node, since(node)) ?? -1;
  return nodes.filter((node) => age(node) >= limitMillis).sort((a, b) => age(b) - age(a));
}

/** For a notice that names only the first of its nodes. It begins with a space, unless it is empty. */
export const othersToo = ({ length }: Node[], noun: string, verb: string): string =>
  length > 1
    ? ` ${count(length - 1, `other ${noun}`)} ${length > 2 ? 'have' : 'has'} ${verb} for long too.`
    : '';
