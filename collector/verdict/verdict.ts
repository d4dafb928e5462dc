import type { BlindSpot, Instance } from '../../agent/observation/types.js';
import type { Remedy } from '../advice/remedies.js';
import type { FindingGraph } from '../graph/findings.js';
import { isGroup, isNamedServer, ownerOf, targetsOf, type Node, type Timing } from '../graph/node.js';
import { reachable } from '../graph/reduce.js';
import type { QuerySlices } from '../graph/slices.js';
import type { EndedDeadlocks, Notice, ServerChange } from '../notices/notice.js';
import type { PlanMatch } from '../plans/match.js';
import type { Measure } from '../text/measures.js';
import type { Expectation } from './expectations.js';

export const DEFAULT_STUCK_AFTER_MILLIS = 5000;

/** What the user counts as trouble. */
export interface Criteria {
  /** In milliseconds. */
  stuckAfter?: number;
  expect?: Expectation[];
}

/** The sessions of one application that run one statement, but for its literals. */
export interface StatementGroup {
  statement: string;
  application: string | null;
  sessions: number;
}

/** A queue that moves but does not drain. */
export interface Queue {
  object: string;
  length: number;
  longestMillis: number;
  medianMillis: number;
  /** Who has the lock at this instant. They are about to leave, and are never accused. */
  holders: Node[];
  /** The largest groups on each side. */
  waiting: StatementGroup[];
  holding: StatementGroup[];
}

export interface Finding extends FindingGraph {
  /** Stays the same from look to look while the finding lasts. */
  key: string;
  summary: string;
  /** Whether the engine will end it by itself. */
  engineResponse: string | null;
  /** Likely, but not proven. */
  hints: string[];
  remedies: Remedy[];
  /** Why its statements want what they do, or take so long, where their text does not show that. */
  cause: string | null;
  prevention: Measure[];
  /** The user has named all its waits as normal. It is then never stuck. */
  expected?: true;
  /** For `contended`, which has no roots. */
  queue?: Queue;
  /** Nobody waits at this instant, but its waiters have come back before. Its nodes are as they last were. */
  paused?: true;
  /** From the hung query's memory, or from a caller that has its EXPLAIN. */
  plan?: PlanMatch;
  lastedMillis: number;
  timing: Timing;
  /** It has lasted for the time that the user set. */
  stuck: boolean;
}

/** Its first root, or its first waiter. */
export const headOf = ({ roots, blocked }: Finding): Node => roots[0] ?? blocked[0]!;

/** The one that the headline is about. */
export const worstOf = ({ findings }: Pick<LinkedVerdict, 'findings'>): Finding | undefined =>
  findings.find(({ expected }) => !expected);

/** Worth waking someone for. */
export const isSerious = ({ stuck, kind }: Pick<Finding, 'stuck' | 'kind'>): boolean =>
  stuck || kind === 'deadlock';

/** The headline's word. `looking` is the state after a single look. */
export type Status =
  | 'deadlock'
  | 'orphaned'
  | 'stuck'
  | 'contended'
  | 'failing'
  | 'waiting'
  | 'notice'
  | 'unsure'
  | 'ok'
  | 'no-connection'
  | 'looking';

/** A verdict whose nodes refer to each other directly. */
export interface LinkedVerdict {
  status: Status;
  /** The verdict in one sentence. */
  headline: string;
  /** The status is `notice` only for long work that holds nobody up. */
  isCalm: boolean;
  takenAt: number;
  instances: Instance[];
  /** False after a single look, which proves nothing. */
  confirmed: boolean;
  /** It comes from a recording, so its remedies have no commands. */
  past: boolean;
  /** The sessions of this look, and all else that takes part in a wait. */
  nodes: Node[];
  /** The server's own processes that take no part in a wait. */
  background: Node[];
  /** Worst first. */
  findings: Finding[];
  notices: Notice[];
  /** By the engines' own counters, since the look before. */
  endedDeadlocks: EndedDeadlocks[];
  /** Since each server last answered. */
  serverChanges: ServerChange[];
  blindSpots: BlindSpot[];
  /** Processes and queued clients that wait now, however briefly. */
  waiting: number;
  queries: QuerySlices[];
}

/** Those that the user named, without the parts of a cluster behind them. */
export const namedServers = ({ instances }: Pick<LinkedVerdict, 'instances'>): Instance[] =>
  instances.filter(isNamedServer);

/** The verdict's nodes as a reader is told of them: those of a paused finding are as they last were. */
export function shownNodes({ nodes, findings }: LinkedVerdict): Node[] {
  const paused = findings.flatMap(({ paused, roots, blocked }) => (paused ? [...roots, ...blocked] : []));
  if (paused.length === 0) return nodes;
  return [...new Map([...nodes, ...reachable(paused, targetsOf)].map((node) => [node.id, node])).values()];
}

/** Whether another session waits for this one, which may come from an earlier verdict. */
export function isBlocking(verdict: LinkedVerdict, { id }: Node): boolean {
  const others = shownNodes(verdict).filter((node) => node.backend && ownerOf(node).id !== id);
  const awaited = reachable(others.flatMap(targetsOf), (node) => (isGroup(node) ? targetsOf(node) : []));
  return [...awaited].some((node) => ownerOf(node).id === id);
}

export const withoutCommands = (finding: Finding): Finding => ({
  ...finding,
  remedies: finding.remedies.map((remedy) => ({ ...remedy, commands: [] })),
});

/** By now the pids may belong to others, and the sessions have gone on to other work. */
export const asPast = (verdict: LinkedVerdict): LinkedVerdict => ({
  ...verdict,
  past: true,
  findings: verdict.findings.map(withoutCommands),
});

export const withPlans = (verdict: LinkedVerdict, plans: Map<FindingGraph, PlanMatch>): LinkedVerdict => ({
  ...verdict,
  findings: verdict.findings.map((finding) => ({ ...finding, plan: plans.get(finding) ?? finding.plan })),
});
