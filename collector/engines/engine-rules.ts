import type { Frame } from '../../agent/host/stacks/stack-schema.js';
import type { BlindSpot, Engine, Instance, Lock } from '../../agent/observation/types.js';
import type { FindingGraph } from '../graph/findings.js';
import type { Activity, Node } from '../graph/node.js';
import type { InferredSlices, QuerySlices } from '../graph/slices.js';
import type { WaitGraph } from '../graph/wait-graph.js';

/** What `doctor` checks of each instance. */
export interface Ability {
  name: string;
  needs: NonNullable<BlindSpot['lacks']>[];
}

/** What the names of an engine's functions say. */
export interface StackRules {
  /** Functions that name a wait better than those that they call. */
  landmarks: string[];
  inferSlices(query: QuerySlices, stacks: Map<Node, Frame[]>): InferredSlices | null;
}

/** All that the collector needs to know about one engine, besides its kinds of waits. */
export interface EngineRules {
  /** Joins the processes of these instances into sessions, and names them. */
  identify(graph: WaitGraph, instances: Instance[]): void;
  /** What a process in mid-statement does. */
  activityOf(graph: WaitGraph, node: Node): Activity;
  /** Whether every wait of this process shows as a wait event or as a socket of its own making. */
  reportsAllWaits(node: Node): boolean;
  /** The types of locks that are another kind of wait than `lock`. */
  otherLockTypes: string[];
  /** Who must go on before `holder` gives up a lock. */
  keeperOf(graph: WaitGraph, holder: Node, lock: Lock): Node;
  /** Whether the processes of a session that spans instances never wait for each other's locks. */
  sessionSharesLocks: boolean;
  /** Where each instance has one standby that the engine manages: what it is called, and its node. */
  mirror: { noun: string; of(graph: WaitGraph, instance: Instance): Node } | null;
  /** Removes the waits that hold nobody up. Runs before the last pass. */
  prune(graph: WaitGraph): void;
  queries(graph: WaitGraph, findings: FindingGraph[]): QuerySlices[];
  stacks?: StackRules;

  /** The name of an instance that is a part of a cluster, and not the one that users connect to. */
  partName(instance: Instance): string | null;
  /** What such parts are called. */
  partNoun: string;
  /** Completes "… wait for each other", if the members of a deadlock wait on more than one part. */
  routeAcross(members: Node[]): string | null;
  /** Whether one part's own detector sees this cycle, though it is drawn through other instances. */
  isLocalCycle(cycle: Node[]): boolean;
  /** What a detector that spans the cluster will do about a deadlock whose waits it can all follow. */
  globalResponse(deadlock: FindingGraph): string | null;
  /** What to do about a prepared transaction, where it must not be rolled back by hand. */
  preparedAdvice(transaction: Node): string | null;
  /** Whether reading pg_locks asks no other server, and so cannot hang with one. */
  hasLocalLockView: boolean;

  abilities: Ability[];
  /** The newest release that we know of its product, if this one is newer. */
  newestKnownBefore(engine: Engine): string | null;
  isTested(engine: Engine): boolean;
}
