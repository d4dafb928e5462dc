import { ageOf } from '../graph/describe.js';
import type { Node } from '../graph/node.js';
import type { WaitGraph } from '../graph/wait-graph.js';

/** What is no finding, but is not fine either. A notice never pages. */
export interface Notice {
  kind: string;
  /** The worst first. Many of one kind fold into one notice. */
  nodes: Node[];
  summary: string;
  advice: string | null;
}

export interface EndedDeadlocks {
  server: string;
  database: string;
  count: number;
  at: number;
}

export interface NoticeContext {
  recentDeadlocks: EndedDeadlocks[];
  graph: WaitGraph;
  /** The users' sessions that no finding accounts for. */
  sessions: Node[];
  stuckAfterMillis: number;
}

export type NoticeCheck = (context: NoticeContext) => Notice[];

/** Those whose age has reached the limit, the oldest first. */
export function olderThan(
  limitMillis: number,
  nodes: Node[],
  since: (node: Node) => number | null | undefined,
): Node[] {
  const age = (node: Node): number => ageOf(node, since(node)) ?? -1;
  return nodes.filter((node) => age(node) >= limitMillis).sort((a, b) => age(b) - age(a));
}
