/**
 * What the agent reports: plain data that survives JSON.
 * Times are epoch milliseconds. Those inside an Instance are on that server's clock.
 */

export interface Look {
  takenAt: number;
  instances: Instance[];
}

/** One postmaster and its processes: a PostgreSQL server, or a Greenplum coordinator or segment. */
export interface Instance {
  /** `host:port`. */
  server: string;
  host: string;
  /** Greenplum only: the coordinator's `server`, and the content id (-1 on the coordinator). */
  cluster: string | null;
  segment: number | null;
  source: 'sql' | 'coordinator' | 'titles' | 'none';
  /** Why there is no connection: it turned us away, or it is down, full or not answering. */
  failure: 'rejected' | 'unavailable' | null;
  /** Equal for one server that was named twice. */
  identity: string | null;
  clock: number;
  engine: Engine | null;
  backends: Backend[];
  locks: Lock[];
  prepared: PreparedTransaction[];
  /** What `pg_blocking_pids` said of the few waiters that it was asked about. */
  blockers: Record<number, number[]>;
  blindSpots: BlindSpot[];
  /** The port that it listens on, which a tunnel or a container hides from `server`. */
  port?: number;
  /** Present when its processes can be seen. Pids are comparable where `machine` is equal. */
  postmaster?: { machine: string; pid: number; state: string };
  /** Greenplum only: the `address:port` of its mirror, or of the coordinator's standby. */
  mirror?: string;
  /** Read only while some process waits on replication or recovery. */
  replication?: Replication;
  /** Lists that the waits of any instance in the look refer to. With a list in each wait, N segments would cost N². */
  peerLists?: Record<PeerListKey, Peer[]>;
}

/** Positions in the write-ahead log are bytes from its start. */
export interface Replication {
  /** Flushed on a primary, replayed on a standby. */
  position: number | null;
  synchronousNames: string;
  /** Null if a standby never cancels the queries in its way. */
  standbyDelayMillis: number | null;
  senders: { pid: number; synchronous: boolean; flushed: number | null; replayed: number | null }[];
  activeSlots: { name: string; pid: number }[];
  subscribers: { subscription: number; pid: number }[];
}

export interface Engine {
  family: 'postgresql' | 'greenplum6' | 'greenplum7' | 'cloudberry';
  /** Of PostgreSQL, or of the PostgreSQL that a fork is based on: 150004. */
  versionNumber: number;
  version: string;
  deadlockTimeoutMillis: number | null;
  /** Null when the global deadlock detector is off. */
  globalDetectorPeriodMillis: number | null;
}

export interface BlindSpot {
  what: string;
  fix: string;
  /** The source that is missing, where it is one that `doctor` lists. */
  lacks?: 'activity' | 'processes' | 'memory';
  /** Set when it costs detail but hides no wait. */
  minor?: true;
}

export interface Backend {
  pid: number;
  /** `backend_type`. This and most other fields are null where the role may not see them. */
  type: string | null;
  database: string | null;
  user: string | null;
  application: string | null;
  client: string | null;
  state: string | null;
  query: string | null;
  waitEvent: { type: string; name: string } | null;
  startedAt: number | null;
  transactionStartedAt: number | null;
  queryStartedAt: number | null;
  stateChangedAt: number | null;
  hasTransactionId: boolean;
  leaderPid: number | null;
  /** Greenplum's cluster-wide session id. */
  session: number | null;
  resourceGroup: { id: number; name: string } | null;
  /** The oldest transaction that its snapshots need. Absent when it has no snapshot, and so no open scan. */
  xmin?: number;
  /** While it waits for a safe snapshot: those in the way, with 0 for a prepared transaction. */
  snapshotBlockers?: number[];
  /** While it waits for a row that several transactions have locked: all of them, where the row may be read. */
  rowLockers?: { xid: string; mode: string }[];
  /** Only a superuser may signal a superuser's backend. */
  superuser?: true;
  /** From `pg_stat_progress_*`. `done` and `total` count blocks or bytes. */
  progress?: { command: string; phase: string | null; done: number; total: number | null };
  /** While it may be in postgres_fdw or dblink: where its foreign tables, or its statement's text, point. */
  foreignServers?: ForeignServer[];
  /** `waitgraph hold` keeps it. `state` follows "pid 7 is"; `leftMillis` is null once the hold has expired. */
  hold?: { id: string; state: string; leftMillis: number | null };
  process?: ProcessFacts;
  executor?: ExecutorFacts;
}

export interface ProcessFacts {
  /** The kernel's letter: R running, S sleeping, D in I/O, T or t stopped. */
  state: string;
  cpuMillis: number;
  /** Times it went to sleep. Unchanged means that it never woke. */
  sleeps: number;
  /** The connections that it opened and sleeps on; for a replication worker, the idle one too. */
  connections?: Connection[];
  /** The process at the other end of its client's socket, where that is local and matters to a wait. */
  client?: LocalProcess;
  /** While it waits for its client. `mark` changes whenever a byte moves; `quietMillis` is the time since one did. */
  traffic?: { mark: string; quietMillis: number | null };
  /** From its memory, while others wait for a lightweight lock or a signal barrier. */
  interrupts?: { heldOff: boolean; barrierPending: boolean };
}

export interface LocalProcess {
  pid: number;
  command: string;
  stopped?: true;
}

export interface Connection {
  /** `address:port`, as the far server shows its client; a Unix socket has its inode instead. */
  near: string;
  /** `address:port`, or the path of a Unix socket. */
  far: string;
  /** `perhaps`: it sleeps on some socket, and we may not read which. */
  awaited: 'yes' | 'perhaps' | 'no';
  peer?: LocalProcess;
}

export interface ForeignServer {
  /** Null when the text does not give it. An empty host is the server's own. */
  address: { host: string; port: number } | null;
  database?: string;
  /** What marks the far session: postgres_fdw's application name, or the statement that dblink sent. */
  application?: string;
  query?: string;
}

export interface Lock {
  /** Equal for all rows about one lockable object. */
  tag: string;
  type: string;
  /** In words: `table public.t`, `advisory lock -42`. */
  object: string;
  mode: string;
  granted: boolean;
  /** Null for a prepared transaction. */
  pid: number | null;
  /** The virtual transaction that holds or wants it. */
  transaction: string;
  waitStartedAt: number | null;
  /** On a Greenplum segment, for a relation that someone waits for: whether it is kept until the transaction ends. */
  heldToEnd?: boolean;
}

export interface PreparedTransaction {
  gid: string;
  xid: string;
  /** Matches `Lock.transaction`. */
  transaction: string | null;
  database: string | null;
  owner: string | null;
  preparedAt: number;
}

export interface Peer {
  segment: number;
  pid: number;
}

/** Names an entry of some instance's `peerLists`. The empty key is the empty list. */
export type PeerListKey = string;

/** A Greenplum process's part in a query. */
export interface ExecutorFacts {
  command: number | null;
  slice: number | null;
  /** Absent when its memory cannot be read. */
  memory?: ExecutorMemory;
}

export interface ExecutorMemory {
  /** Changes whenever a row or packet moves. Null when the read was torn. */
  progress: string | null;
  wait: ExecutorWait | null;
  /** Ids of the interconnects that it has set up: one a statement or cursor. */
  interconnects: number[];
  /** Senders whose data has arrived here and is not consumed yet. */
  backlog: { interconnect: number; motion: number; senders: PeerListKey }[];
  /** Cross-slice shared scans that it has joined and not left. */
  openShares: number[];
  plan: PlanOutline | null;
  /** On a coordinator backend: the executors of each open statement. */
  dispatches: (Peer & { slice: number })[][];
}

export type MotionType = 'gather' | 'broadcast' | 'redistribute';

export interface PlanOutline {
  motions: Record<number, MotionType>;
  shares: Record<number, { producer: number | null; consumers: number[] }>;
}

export interface ReceiveWait {
  kind: 'receive';
  interconnect: number;
  motion: number;
  merging: boolean;
  senders: PeerListKey;
}

export interface SendWait {
  kind: 'send';
  interconnect: number;
  motion: number;
  endOfStream: boolean;
  needs: 'all' | 'any';
  receivers: PeerListKey;
  /** Those of them that have not acknowledged some packet. */
  unacknowledged: PeerListKey;
}

export interface ShareWait {
  kind: 'share';
  share: number;
  role: 'consumer' | 'producer';
}

export type ExecutorWait =
  | ReceiveWait
  | SendWait
  | ShareWait
  /** `sending`: it is still handing them the plan. */
  | { kind: 'dispatch'; executors: Peer[]; sending: boolean }
  /** Starting executors on the instances that listen on these ports. */
  | { kind: 'connect'; ports: number[] }
  | { kind: 'client'; direction: 'read' | 'write' };

export function bareBackend(pid: number): Backend {
  return {
    pid,
    type: null,
    database: null,
    user: null,
    application: null,
    client: null,
    state: null,
    query: null,
    waitEvent: null,
    startedAt: null,
    transactionStartedAt: null,
    queryStartedAt: null,
    stateChangedAt: null,
    hasTransactionId: false,
    leaderPid: null,
    session: null,
    resourceGroup: null,
  };
}

export const isIdle = (backend: Backend): boolean => backend.state?.startsWith('idle') ?? false;

export const isStopped = (process: { state: string } | undefined): boolean =>
  process?.state === 'T' || process?.state === 't';
