import { addTo } from '../../agent/collections.js';
import type {
  Backend,
  Instance,
  Lock,
  PreparedTransaction,
  Program,
  WaitEvent,
} from '../../agent/observation/types.js';
import type { Measure } from '../text/measures.js';
import type { Need } from './reduce.js';

export type NodeKind =
  'backend' | 'prepared' | 'client' | 'standby' | 'subscription' | 'program' | 'group' | 'unknown';

/** What a process does when it has no wait that we follow. `working`: nothing is seen to hold it up. `unseen`: hidden from our role, or on another host. */
export type Activity =
  'idle' | 'idle in transaction' | 'working' | 'sleeping' | 'waiting' | 'stopped' | 'in I/O' | 'unseen';

/** `starved`: it is ready to run, and gets no core. */
export type ProcessorUse = 'running' | 'starved' | 'asleep';

export interface Node {
  id: string;
  kind: NodeKind;
  /** As it is named in a sentence: `pid 4202`, `slice 3 on seg1`. */
  label: string;
  /** For a background process that its type and pid do not name. */
  fullLabel?: string;
  instance: Instance;
  wait: Wait | null;
  /** The leader or coordinator backend of a worker or executor. */
  owner?: Process;
  /** It is a parallel worker, and shares its owner's locks. */
  isWorker?: true;
  /** Equal for all the processes of a session that spans several instances. */
  session?: string;
  /** The backend that waits for this one's answer, over dblink or the like. */
  caller?: Process;
  /** For a backend, the client that a pooler lets it serve. For a `client` node, that client while it queues. */
  pooled?: PooledClient;
  /** For a `standby` node: the walsender that serves it. */
  sender?: Process;
  backend?: Backend;
  /** The same process in the look before. */
  earlier?: Backend;
  activity?: Activity;
  /** Absent if it shows a wait event, or if the kernel's view proves nothing. */
  processor?: ProcessorUse;
  /** Absent if it shows no wait event, or one that has no rule. */
  event?: EventClass;
  /** Why a cancel would not reach it. */
  ignoresCancel?: string;
  /** The programs and FIFOs that keep it from acting on any signal. */
  obstacles?: Node[];
  /** Its client is a program that another session waits for. */
  servesProgram?: true;
  /** For a `program` node. Its command line has no secrets. */
  program?: Program;
  /** For the `unknown` node at the far end of a FIFO that nobody has opened. */
  fifo?: string;
  /** What ending it loses, where that is not its statement and transaction. */
  loses?: string;
  prepared?: PreparedTransaction;
  /** Its locks that someone waits for. */
  contended?: Lock[];
  /** It is inferred to have a lock that neither its statement nor its transaction can have taken, so a cancel would not free it. */
  hasSessionLock?: boolean;
  /** For a session in a transaction. Its workers and executors have none of their own. */
  seen?: SeenTransaction;
  /** It runs one after another, in a long transaction. */
  runsShortStatements?: true;
  slowness?: Slowness;
  /** For the `unknown` node of a lock that keeps changing hands: who has it at this instant. */
  passingHolders?: Node[];
  /** For an `unknown` node: a peer that will never act. */
  gone?: boolean;
  /** For an `unknown` node: it is at fault whatever else those who wait for it are busy with. */
  isFaulty?: true;
  /** Where its activity does not say it: the rest of a sentence that starts with the label, and what to do. */
  explanation?: { state: string; advice: string; command?: OwnCommand };
}

export interface OwnCommand {
  database: string;
  text: string;
  /** All the servers on which it must be run, where its node's own is not enough. */
  servers?: string[];
}

/** Why a statement takes so long, in whole sentences, and what would make it quick. */
export interface Slowness {
  cause: string;
  measure: Measure;
}

/** A process of a server. */
export interface Process extends Node {
  backend: Backend;
}

/** One that shows a wait event. */
export type WithEvent = Process & { backend: { waitEvent: WaitEvent } };

export type Pooled = Node & { pooled: PooledClient };

export type Waiting<T extends Node = Node> = T & { wait: Wait };

export interface PooledClient {
  /** Null on a Unix socket, which has the pid of the client's process instead. */
  address: string | null;
  pid: number | null;
  user: string;
  application: string | null;
  /** As the client names it. */
  database: string;
  /** As it is named in a sentence. */
  pool: string;
  pooler: Instance;
  queuedSince?: number;
  /** It was in the same place in the look before. */
  hasLasted: boolean;
}

/** The statements that looks have caught in an open transaction, oldest first. Others may have run between them. */
export interface SeenTransaction {
  statements: { query: string; ageMillis: number; tookLock: boolean; isCut?: true }[];
  /**
   * Where the lock that others wait for came from, by inference: a marked statement, the first seen or one `before` it,
   * or one `between` looks. Null if nobody waits for a lock that a statement took.
   */
  lock: 'marked' | 'before' | 'between' | null;
}

/** The registry of waits adds its names here, so that no wait can have a kind without a rule. */
export interface WaitKinds {
  group: true;
}
export type WaitKind = keyof WaitKinds;

/** What a wait event stands for: a kind of wait, or a state that needs nobody. */
export type EventClass = WaitKind | 'idle' | 'ends by itself' | 'timer';

/** Servers record the start of few waits: `up to` is the statement's age, and `at least` is how long we have watched. */
export type Timing = 'exact' | 'up to' | 'at least';

export interface Wait extends Need<Node> {
  kind: WaitKind;
  evidence: 'observed' | 'inferred';
  /** The target is one of `on`, and it is not known which. */
  candidates?: true;
  /** Completes "waits for …". */
  what: string;
  /** Completes "waits …", where "for" and `what` would read badly. */
  phrase?: string;
  /** It waits for work that its own statement handed out. While that work runs, so does the statement. */
  delegated?: 'to workers' | 'to a far end';
  /** It has nothing to do until its session goes on, so it is a link in a chain and not a waiter. */
  atRest?: true;
  /** For a lock or a slot, the thing alone. */
  object?: string;
  /** For a slot: the setting that says how many there are. */
  limit?: { setting: string; size: number };
  /** A clause that explains it: "while motion 2 has filled its queue". */
  detail?: string;
  /** For a lock: `on` split by reason. `certain` is false while the queue's order is only a guess. */
  queue?: { holders: Node[]; ahead: Node[]; certain: boolean; worthConfirming: boolean };
  /** Seen in the last look only, so it leads to a root but is never part of a deadlock. */
  passing?: true;
  /** For a statement that waits for transactions in turn: those that come after the present one. */
  later?: Node[];
  /** Those that it may or may not go on to wait for. They are never accused. */
  perhaps?: Node[];
  /** Where any one of `on` may be too little, as with a share of memory: these together are enough. */
  enough?: Node[];
  waitedMillis: number | null;
  timing: Timing;
  /** Tells this wait from a later one of the same process. */
  signature: string;
}

/** Up to this many targets are named directly, which reads better than a group. */
export const DIRECT_TARGETS = 4;

export const isGroup = (node: Node): boolean => node.kind === 'group';
export const isProcess = <T extends Node>(node: T): node is T & Process => node.backend !== undefined;
export const hasEvent = (node: Process): node is WithEvent => node.backend.waitEvent !== null;
export const ownerOf = <T extends Node>(node: T): T | Process => node.owner ?? node;
export const isPooled = (node: Node): node is Pooled => node.pooled !== undefined;
export const isQueuedClient = ({ kind, pooled }: Node): boolean => kind === 'client' && pooled !== undefined;
export const isClientSession = ({ backend }: Node): boolean =>
  (backend?.type ?? 'client backend') === 'client backend';
/** On some engines a client need not choose a database. */
export const hasDatabaseOrClient = ({ backend }: Node): boolean =>
  Boolean(backend?.database) || backend?.type === 'client backend';
/** Empty for a process whose session is on one instance. */
export const sessionKey = ({ session }: Node): string => session ?? '';
/** The wait event of a process that cannot run says nothing: what it waited for may have come long ago. */
export const isFrozen = ({ activity }: Node): boolean => activity === 'stopped' || activity === 'in I/O';
/** The server that the user named, which an instance is or is part of. */
export const namedServerOf = ({ cluster, server }: Instance): string => cluster ?? server;
export const isNamedServer = (instance: Instance): boolean => namedServerOf(instance) === instance.server;
export const hasWait = <T extends Node>(node: T): node is Waiting<T> => node.wait !== null;
export const isWaiter = ({ wait }: Node): boolean => wait !== null && !wait.atRest;
export const targetsOf = (node: Node): readonly Node[] => node.wait?.on ?? [];

export type WaitFields = Pick<Wait, 'kind' | 'on' | 'what'> & Partial<Wait>;

/** A wait of the process's current statement, whose own start the server does not record. */
export const statementWait = (node: Node, wait: WaitFields): Wait => ({
  needs: 'all',
  evidence: 'observed',
  waitedMillis: statementAge(node),
  timing: 'up to',
  signature: statementSignature(node, wait.what),
  ...wait,
});

/** The same wait, for another process's statement. A copy is much quicker than a new one. */
export const sameWait = (node: Node, wait: Wait): Wait => ({
  ...wait,
  waitedMillis: statementAge(node),
  signature: statementSignature(node, wait.what),
});

function statementAge({ backend, instance }: Node): number | null {
  const startedAt = backend?.queryStartedAt ?? null;
  return startedAt === null ? null : Math.max(0, instance.clock - startedAt);
}

const statementSignature = ({ backend }: Node, what: string): string =>
  `${backend?.queryStartedAt ?? null} ${what} ${backend?.executor?.memory?.progress}`;

/** For each node, those among `nodes` that wait for it directly. */
export function waitersAmong(nodes: Iterable<Node>): (target: Node) => Waiting[] {
  const waiters = new Map<Node, Waiting[]>();
  [...nodes].forEach(
    (node) => hasWait(node) && node.wait.on.forEach((target) => addTo(waiters, target, node)),
  );
  return (target) => waiters.get(target) ?? [];
}
