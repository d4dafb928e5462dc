/**
 * What the core asks of an engine, besides its kinds of waits. The core itself knows only the words of an observation:
 * the type `client backend`, the states `active` and `idle…`, and the types of wait events, such as `Lock` and `IO`.
 */
import type { SignalAction } from '../../agent/agent.js';
import type { Frame, Stack } from '../../agent/host/stacks/stack-schema.js';
import type {
  BlindSpot,
  Engine,
  HorizonHolder,
  Instance,
  Lock,
  PreparedTransaction,
} from '../../agent/observation/types.js';
import type { FindingGraph } from '../graph/findings.js';
import type { Activity, Node, Process, Slowness, Waiting } from '../graph/node.js';
import type { InferredSlices, QuerySlices } from '../graph/slices.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import type { Measure } from '../text/measures.js';

/**
 * `transaction`: whoever waits for it wants a row that this transaction has written. `row queue`: only the first place
 * in line for such a row. `advisory`: an application's own, which may outlast a transaction. `presence`: every
 * transaction has one from its start, and no statement takes it.
 */
export type LockKind = 'transaction' | 'row queue' | 'advisory' | 'presence' | 'other';

/** What sessions queue for, as a person would name it. The name stays the same from turn to turn. */
export interface QueueSubject {
  kind: 'rows' | 'object';
  name: string;
  /** For rows: the name of their table, as an object and alone. */
  table?: string;
  tableName?: string;
}

export interface LockRules {
  /** The weakest first. */
  modes: string[];
  conflicts(mode: string, other: string): boolean;
  kindOf(lock: Pick<Lock, 'type'>): LockKind;
  /** Transactions hold these on themselves, so they are news only when someone waits. */
  isOwnIdentity(lock: Lock): boolean;
  /** It keeps readers or writers off a table, and so does waiting for it. */
  stopsWork(lock: Lock): boolean;
  mayHaveWritten(session: Process): boolean;
  /** Who must go on before `holder` gives up a lock. */
  keeperOf(graph: WaitGraph, holder: Node, lock: Lock): Node;
  subjectOf(waiter: Node): QueueSubject | undefined;
  /** The listed locks of `holder` that came with the row which `waiter` wants. */
  locksOfRow(holder: Node, waiter: Node): Lock[];
}

/** What the text of a statement says. */
export interface StatementRules {
  /** It runs work that no user is waiting for. */
  isMaintenance(session: Node): boolean;
  /** Whether its transaction is known to end with its statement, with nothing more from its client. */
  commitsByItself(session: Process): boolean;
  /** It runs a statement whose advisory locks all end with the transaction. */
  takesOnlyTransactionLocks(session: Node): boolean;
  asksForAdvisoryLock(query: string): boolean;
  rollsBack(query: string): boolean;
  couldTake(query: string, lock: Lock): boolean;
  /** Loads what reads a statement for its cause and prevention. Without it they stay general. */
  loadParser(): Promise<void>;
  /** Why it takes so long, where the catalog shows that. */
  slownessOf(session: Process): Slowness | undefined;
}

/** What a signal is meant to end: the locks that a session holds, its place in a queue, or its statement. */
export type SignalScope = 'holder' | 'queued' | 'statement';

export interface CommandText {
  text: string;
  /** What it does, without its precondition. It is not meant to be run. */
  gist?: string;
  /** Null if it can be run in any. */
  database: string | null;
  /** The right to signal other sessions is not enough for it. */
  superuser?: true;
  /** Only this role or a superuser may run it. Null if the role's name could not be read. */
  owner?: string | null;
}

/** How ending one process differs from ending a client's ordinary statement. */
export interface SignalEffect {
  /** For a process that must not be signalled: what to do instead. */
  instead?: string;
  whyCancelFails?: string;
  /** A cancel leaves it the locks that it holds. */
  keepsLocks?: boolean;
  /** It has no savepoint, and cannot catch a cancel. */
  cancelIsEnough?: boolean;
  /** In place of its statement and transaction. */
  loses?: string;
  /** Completes "… and may leave". */
  mayLeave?: string;
}

export interface CommandRules {
  effectOf(process: Process): SignalEffect;
  /** A condition that holds for as long as the session is in the way, whatever it runs meanwhile, and no longer. */
  preconditionOf(session: Process, scope: SignalScope): string;
  /** For sessions of one server. It does nothing to one whose precondition no longer holds. */
  signal(action: SignalAction, targets: { session: Process; precondition: string }[]): CommandText;
  /** A cancel undoes one statement, and not the transaction around it. */
  cancelSparesTransaction?: boolean;
  rollBack(transaction: PreparedTransaction): CommandText;
  rollBackLoses: string;
  /** What a connection to this instance must be opened with, if it takes no plain one. */
  connectionOptions?(instance: Instance): string | undefined;
  /** What to do about a prepared transaction, where it must not be rolled back by hand. */
  preparedAdvice(transaction: Node): string | null;
}

/** What the engine will do by itself, in whole sentences. */
export interface DetectorRules {
  /** Where that does not depend on its deadlock detectors. */
  ownResponse(finding: FindingGraph): string | null;
  /** Whether one part's own detector sees this cycle, though it is drawn through other instances. */
  isLocalCycle(cycle: Waiting[]): boolean;
  /** For a deadlock that the detector of this instance sees. */
  localResponse(instance: Instance, members: Waiting[], lastedMillis: number): string;
  /** What a detector that spans the cluster will do about a deadlock whose waits it can all follow. */
  globalResponse(deadlock: FindingGraph): string | null;
}

/** The engine's names for things, and its own advice. Events are named as in `IO/DataFileRead`. */
export interface Words {
  /** What a process that shows this event is doing, to follow "is". */
  activityIn(event: string): string | undefined;
  /** What it means that most sessions show this event, and what usually helps. */
  crowdIn(event: string): { meaning: string; advice: string } | undefined;
  /** What helps a queue for a lock that moves but does not drain. `holders` have their turn at this instant. */
  queueAdvice(waiter: Node, holders: Node[]): { remedies: string[]; prevention: string };
  /** How to let vacuum go on. `node` stands for the holder. */
  horizonAdvice(holder: HorizonHolder, node: Node): string;
  /** What an open transaction holds, to follow "holds". Undefined if it is in nobody's way, and cannot be. */
  holdingsOf(transaction: Node): string | undefined;
  noticeAdvice: Record<'connection-slots' | 'pool-exhausted' | 'ended-deadlocks', string>;
  /** What to do about a session that idles in a transaction, or a prepared one, before anyone waits for it. */
  idleAdvice(transaction: Node): string;
  /** For a prepared transaction whose name is not known. */
  findPrepared: string;
  /** The application name of its interactive client. */
  shell: string;
  /** The ways in which a session connects to a server itself. */
  links: string;
}

/** What the server checks again as the guard signals, since the look is a moment old. */
export interface Recheck {
  /** What shows that the backend still serves the client that the rule names. */
  sameClient?: 'application' | 'transaction' | 'state';
  sameState: boolean;
  notIdle: boolean;
  /** At least `needed` of these, on its own server, still run the same statements. */
  waiters: Process[];
  needed: number;
}

/** What the guard needs before it signals anyone. */
export interface GuardSupport {
  /** `parts` are the processes that work for it, and `isAnyPrepared` is about its whole cluster. */
  mayBeCommitting(process: Process, parts: Process[], isAnyPrepared: boolean): boolean;
  /** Further preconditions. They also fail if the target has begun to commit. */
  preconditionsOf(target: Process, recheck: Recheck): string[];
}

/** What `doctor` checks of each instance. */
export interface Ability {
  name: string;
  needs: NonNullable<BlindSpot['lacks']>[];
}

/** What the names of an engine's functions say. */
export interface StackRules {
  /** Functions that name a wait better than those that they call. */
  landmarks: string[];
  /** Those that every wait goes through, in place of PostgreSQL's. */
  plumbing?: RegExp;
  /** Where no host is asked: what a trace says, or why there is none. */
  knownStack?(node: Node): Stack;
  inferSlices(query: QuerySlices, stacks: Map<Node, Frame[]>): InferredSlices | null;
}

/** Work that the server starts again by itself whenever it fails, as one reading shows it. */
export interface BackgroundWork {
  /** Tells it from the instance's other work. */
  key: string;
  root(): Node;
  /** `starting`: it has a worker, which may be about to fail. */
  state: 'up' | 'starting' | 'down';
  /** By the server's clock. */
  readAt: number;
  /** Changes whenever it gets on. */
  position?: number | null;
  /** The server's own count. */
  failures: number | null;
  retryMillis: number;
  /** For how long it has been failing, if the server shows that. */
  provenMillis?: number;
  /** The rest of a sentence that starts with its root's label. */
  describe(lasted: string): string;
  /** Whole sentences. */
  detail: string;
  /** An instruction, without a full stop. */
  advice: string;
}

/** How a cluster has less redundancy than it was set up with, in whole sentences. */
export interface Weakness {
  server: string;
  summary: string;
  advice: string;
}

export interface EngineRules {
  /** Joins the processes of these instances into sessions, and names them. */
  identify(graph: WaitGraph, instances: Instance[]): void;
  /** What a process in mid-statement does. */
  activityOf(graph: WaitGraph, node: Process): Activity;
  /** Removes the waits that hold nobody up. Runs before the last pass. */
  prune(graph: WaitGraph): void;
  queries(graph: WaitGraph, findings: FindingGraph[]): QuerySlices[];

  backgroundWork(graph: WaitGraph, instance: Instance): BackgroundWork[];
  weaknesses?(instances: Instance[]): Weakness[];
  /** What keeps this root from getting in the way again. Its waiters' side is for the kinds of waits. */
  preventRoot(root: Node, finding: FindingGraph): Measure[];
  locks: LockRules;
  statements: StatementRules;
  commands: CommandRules;
  detectors: DetectorRules;
  words: Words;
  /** What it calls a session's `pid`; and for OpenTelemetry, its `db.system.name` and the prefix of its attributes. */
  names: { id: string; system: string; attributes: string };
  /** Without it, the guard leaves this engine's sessions alone. */
  guard?: GuardSupport;
  stacks?: StackRules;

  /** The name of an instance that is a part of a cluster, and not the one that users connect to. */
  partName(instance: Instance): string | null;
  /** What such parts are called. */
  partNoun: string;
  /** Completes "… wait for each other", if the members of a deadlock wait on more than one part. */
  routeAcross(members: Waiting[]): string | null;

  abilities: Ability[];
  /** The newest release that we know of its product, if this one is newer. */
  newestKnownBefore(engine: Engine): string | null;
  isTested(engine: Engine): boolean;
}
