/**
 * What the agent reports: plain data that survives JSON.
 * Times are epoch milliseconds. Those inside an Instance are on that server's clock.
 */
import { z } from 'zod';
import { InputError } from '../errors.js';
import { archivingSchema, backgroundSchema } from './background.js';
import { dependencySchema, settingSchema } from './catalog-facts.js';
import {
  degradationSchema,
  forgottenSchema,
  motionLinkSchema,
  packetCountsSchema,
  resourceQueueSchema,
} from './cluster-facts.js';
import { mariadbSchema } from './mariadb-facts.js';
import { list, text, time, whole } from './primitives.js';
import { planReadingSchema } from './running-plan.js';
import { traceSchema } from './trace.js';

const byNumber = <T extends z.ZodType>(value: T): z.ZodRecord<z.ZodString, T> =>
  z.record(z.string().regex(/^\d{1,10}$/), value);

const peer = z.object({
  segment: whole,
  pid: whole,
});
export type Peer = z.infer<typeof peer>;

const listKey = z.string().regex(/^[0-9a-f]{0,64}$/);
/** Names an entry of some instance's `peerLists`. The empty key is the empty list. */
export type PeerListKey = z.infer<typeof listKey>;

const motion = { interconnect: whole, motion: whole };

const receiveWait = z.object({
  kind: z.literal('receive'),
  ...motion,
  merging: z.boolean(),
  senders: listKey,
  /** The connection to the first of them. */
  link: motionLinkSchema.optional(),
});
export type ReceiveWait = z.infer<typeof receiveWait>;

const sendWait = z.object({
  kind: z.literal('send'),
  ...motion,
  endOfStream: z.boolean(),
  needs: z.enum(['all', 'any']),
  receivers: listKey,
  /** Those of them that have not acknowledged some packet. */
  unacknowledged: listKey,
  /** The connection to the first of those, or else to the first receiver. */
  link: motionLinkSchema.optional(),
});
export type SendWait = z.infer<typeof sendWait>;

const shareWait = z.object({
  kind: z.literal('share'),
  share: whole,
  role: z.enum(['consumer', 'producer']),
});
export type ShareWait = z.infer<typeof shareWait>;

const executorWait = z.discriminatedUnion('kind', [
  receiveWait,
  sendWait,
  shareWait,
  z.object({
    kind: z.literal('dispatch'),
    executors: list(peer),
    /** It is still handing them the plan. */
    sending: z.boolean(),
  }),
  z.object({
    kind: z.literal('connect'),
    /** It is starting executors on the instances that listen on these. */
    ports: list(whole),
  }),
  z.object({
    kind: z.literal('set-up'),
    /** It is opening its TCP connections, and has asked for this one more than once. */
    unanswered: z.object({ near: text, far: text }).optional(),
  }),
  z.object({ kind: z.literal('client'), direction: z.enum(['read', 'write']) }),
]);
export type ExecutorWait = z.infer<typeof executorWait>;

const motionType = z.enum(['gather', 'broadcast', 'redistribute']);
export type MotionType = z.infer<typeof motionType>;

const planOutline = z.object({
  motions: byNumber(motionType),
  shares: byNumber(z.object({ producer: whole.nullable(), consumers: list(whole) })),
});
export type PlanOutline = z.infer<typeof planOutline>;

const executorMemory = z.object({
  /** Changes whenever a row or packet moves. Null when the read was torn. */
  progress: text.nullable(),
  wait: executorWait.nullable(),
  /** Ids of the interconnects that it has set up: one a statement or cursor. */
  interconnects: list(whole),
  /** Senders whose data has arrived here and is not consumed yet. */
  backlog: list(z.object({ ...motion, senders: listKey })),
  /** Cross-slice shared scans that it has joined and not left. */
  openShares: list(whole),
  plan: planOutline.nullable(),
  /** On a coordinator backend: the executors of each open statement. */
  dispatches: list(list(peer.extend({ slice: whole }))),
  packets: packetCountsSchema.optional(),
});
export type ExecutorMemory = z.infer<typeof executorMemory>;

const executorFacts = z.object({
  command: whole.nullable(),
  slice: whole.nullable(),
  /** Absent when its memory cannot be read. */
  memory: executorMemory.optional(),
  /** The size of the temporary files that it has open. Absent when there are none. */
  spillBytes: z.number().optional(),
});
/** A Greenplum process's part in a query. */
export type ExecutorFacts = z.infer<typeof executorFacts>;

const localProcess = z.object({
  pid: whole,
  command: text,
  stopped: z.literal(true).optional(),
});
export type LocalProcess = z.infer<typeof localProcess>;

const connection = z.object({
  /** `address:port`, as the far server shows its client; a Unix socket has its inode instead. */
  near: text,
  /** `address:port`, or the path of a Unix socket. */
  far: text,
  /** `perhaps`: it sleeps on some socket, and we may not read which. */
  awaited: z.enum(['yes', 'perhaps', 'no']),
  peer: localProcess.optional(),
});
export type Connection = z.infer<typeof connection>;

const outsideWait = z.object({
  /** It reads or writes a pipe, opens a FIFO, waits for its children to exit, or sleeps on sockets. */
  call: z.enum(['read', 'write', 'open', 'exit', 'socket']),
  /** The pids at the other end. */
  on: list(whole),
  fifo: text.optional(),
  connections: list(connection).optional(),
  inferred: z.literal(true).optional(),
});
export type OutsideWait = z.infer<typeof outsideWait>;

const program = z.object({
  pid: whole,
  /** The kernel's name for it, which has no arguments. */
  command: text,
  commandLine: text,
  /** As /proc/PID/stat has it. It tells the process from a later one with its pid. */
  startTicks: whole,
  ageMillis: time,
  state: text,
  cpuMillis: time,
  sleeps: whole,
  bytesRead: z.number(),
  bytesWritten: z.number(),
  /** The backend started it. */
  isOwn: z.boolean(),
  /** It is in the backend's process group, to which a cancel or terminate goes. */
  getsSignals: z.boolean(),
  ignores: list(z.enum(['SIGINT', 'SIGTERM'])),
  wait: outsideWait.optional(),
});
/** A process outside the server. */
export type Program = z.infer<typeof program>;

const processFacts = z.object({
  /** Its pid on the node, where it is seen from outside its container. */
  hostPid: whole.optional(),
  /** The kernel's letter: R running, S sleeping, D in I/O, T or t stopped. */
  state: text,
  cpuMillis: time,
  /** Times it went to sleep. Unchanged means that it never woke. */
  sleeps: whole,
  /** The kernel function that it sleeps in, while it has no wait event. */
  sleepsIn: text.optional(),
  /** The connections that it opened and sleeps on; for a replication worker, the idle one too. */
  connections: list(connection).optional(),
  /** The process at the other end of its client's socket, where that is local and matters to a wait. */
  client: localProcess.optional(),
  /** Looked for along with `client`: its client has closed the connection, or leaves packets unanswered. */
  clientLoss: z.enum(['closed', 'silent']).optional(),
  /** While it waits for its client. `mark` changes whenever a byte moves; `quietMillis` is the time since one did. */
  traffic: z.object({ mark: text, quietMillis: time.nullable() }).optional(),
  /** While it sleeps on a program or a FIFO. `mark` changes whenever a byte moves; `quietMillis` is the time since we saw one do so. */
  outside: z
    .object({ wait: outsideWait, programs: list(program), mark: text, quietMillis: time.nullable() })
    .optional(),
  /** Where there is no connection to signal it through. */
  startTicks: whole.optional(),
  /** The end of a background process's title, such as `recovering 000000010000000000000003`. */
  doing: text.optional(),
  /** From its memory, while others wait for a lightweight lock or a signal barrier. */
  interrupts: z.object({ heldOff: z.boolean(), barrierPending: z.boolean() }).optional(),
});
export type ProcessFacts = z.infer<typeof processFacts>;

const foreignServer = z.object({
  /** Null when the text does not give it. An empty host is the server's own. */
  address: z.object({ host: text, port: whole }).nullable(),
  database: text.optional(),
  /** What marks the far session: postgres_fdw's application name, or the statement that dblink sent. */
  application: text.optional(),
  query: text.optional(),
});
export type ForeignServer = z.infer<typeof foreignServer>;

const backendSchema = z.object({
  pid: whole,
  /** Where the engine has one: what tells it from a later session with its pid. */
  serial: whole.optional(),
  /** Where the engine numbers them: its latest statement and its open transaction. */
  statementId: text.optional(),
  transactionId: text.optional(),
  /** `backend_type`. This and most other fields are null where the role may not see them. */
  type: text.nullable(),
  database: text.nullable(),
  user: text.nullable(),
  application: text.nullable(),
  client: text.nullable(),
  state: text.nullable(),
  query: text.nullable(),
  /** `query` may be only the start of the statement. */
  isCut: z.literal(true).optional(),
  waitEvent: z.object({ type: text, name: text }).nullable(),
  startedAt: time.nullable(),
  transactionStartedAt: time.nullable(),
  queryStartedAt: time.nullable(),
  stateChangedAt: time.nullable(),
  hasTransactionId: z.boolean(),
  leaderPid: whole.nullable(),
  /** Greenplum's cluster-wide session id. */
  session: whole.nullable(),
  resourceGroup: z.object({ id: whole, name: text }).nullable(),
  /** The oldest transaction that its snapshots need. Absent when it has no snapshot, and so no open scan. */
  xmin: whole.optional(),
  /** While it waits for a safe snapshot: those in the way, with 0 for a prepared transaction. */
  snapshotBlockers: list(whole).optional(),
  /** While it waits for the pins on a page to be dropped, where memory shows who has them. */
  pinHolders: list(whole).optional(),
  /** While it waits for a row that several transactions have locked: all of them, where the row may be read. */
  rowLockers: list(z.object({ xid: text, mode: text })).optional(),
  /** Only a superuser may signal a superuser's backend. */
  superuser: z.literal(true).optional(),
  /** From `pg_stat_progress_*`. `done` and `total` count blocks or bytes. */
  progress: z
    .object({ command: text, phase: text.nullable(), done: z.number(), total: z.number().nullable() })
    .optional(),
  /** While it may be in postgres_fdw or dblink: where its foreign tables, or its statement's text, point. */
  foreignServers: list(foreignServer).optional(),
  /** `waitgraph hold` keeps it. `state` follows "pid 7 is"; `leftMillis` is null once the hold has expired. */
  hold: z.object({ id: text, state: text, leftMillis: time.nullable() }).optional(),
  process: processFacts.optional(),
  executor: executorFacts.optional(),
  /** Only where someone asked for it, or a hang has its cause there. */
  plan: planReadingSchema.optional(),
});
export type Backend = z.infer<typeof backendSchema>;
export type WaitEvent = NonNullable<Backend['waitEvent']>;

const lock = z.object({
  /** Equal for all rows about one lockable object. */
  tag: text,
  type: text,
  /** In words: `table public.t`, `advisory lock -42`. */
  object: text,
  mode: text,
  granted: z.boolean(),
  /** Null for a prepared transaction. */
  pid: whole.nullable(),
  /** The virtual transaction that holds or wants it. */
  transaction: text,
  waitStartedAt: time.nullable(),
  /** On a Greenplum segment, for a relation that someone waits for: whether it is kept until the transaction ends. */
  heldToEnd: z.boolean().optional(),
  /** Citus only: the id of the shard, whose distributed table `object` names. */
  shard: text.optional(),
  /** The server does not list it. Its holder may have it, or its waiter's statement names it. */
  isInferred: z.literal(true).optional(),
});
export type Lock = z.infer<typeof lock>;

const lockGroup = lock
  .pick({ type: true, mode: true, pid: true, transaction: true })
  .extend({ count: whole });
/** All the locks of one type and mode that one holder has in one database. */
export type LockGroup = z.infer<typeof lockGroup>;

const lockSummary = z.object({
  /** When the table was last read, or null if it could not be. Locks taken since then are not listed. */
  readAt: time.nullable(),
  /** Of these, only the locks that bear on a wait are listed. */
  groups: list(lockGroup),
  /** The waiters whose holders have run or left since the read, on a server that names no blockers. */
  doubtful: list(whole).optional(),
});
export type LockSummary = z.infer<typeof lockSummary>;

const preparedTransaction = z.object({
  gid: text,
  xid: text,
  /** Matches `Lock.transaction`. */
  transaction: text.nullable(),
  database: text.nullable(),
  owner: text.nullable(),
  preparedAt: time,
  forgotten: forgottenSchema.optional(),
});
export type PreparedTransaction = z.infer<typeof preparedTransaction>;

export const engineSchema = z.object({
  family: z.enum([
    'postgresql',
    'greenplum6',
    'greenplum7',
    'cloudberry',
    'citus',
    'pgbouncer',
    'oracle',
    'mariadb',
  ]),
  /** Of PostgreSQL, or of the PostgreSQL that a fork is based on: 150004. */
  versionNumber: whole,
  version: text,
  deadlockTimeoutMillis: time.nullable(),
  /** Null when the global deadlock detector is off. */
  globalDetectorPeriodMillis: time.nullable(),
});
export type Engine = z.infer<typeof engineSchema>;

const blindSpot = z.object({
  what: text,
  fix: text,
  /** The source that is missing, where it is one that `doctor` lists. */
  lacks: z.enum(['activity', 'processes', 'memory', 'holders']).optional(),
  /** Set when it costs detail but hides no wait. */
  minor: z.literal(true).optional(),
});
export type BlindSpot = z.infer<typeof blindSpot>;

const position = z.number().nullable();
const replication = z.object({
  /** Flushed on a primary, replayed on a standby. */
  position,
  synchronousNames: text,
  /** Null if a standby never cancels the queries in its way. */
  standbyDelayMillis: time.nullable(),
  senders: list(z.object({ pid: whole, synchronous: z.boolean(), flushed: position, replayed: position })),
  activeSlots: list(z.object({ name: text, pid: whole })),
  subscribers: list(z.object({ subscription: whole, pid: whole })),
});
/** Positions in the write-ahead log are bytes from its start. */
export type Replication = z.infer<typeof replication>;

const checkpoint = z.object({
  /** Since when, and for how long, we have seen the checkpointer keep one wait event, and one count of the pages that it has written. */
  stillSince: time,
  stillMillis: time,
  /** Others may have written or dropped pages since the wait began. It pauses for those too, and does not count them. */
  maySkipPages: z.boolean(),
  timeoutMillis: time.nullable(),
});
export type Checkpoint = z.infer<typeof checkpoint>;

const poolClient = z.object({
  id: text,
  /** `address:port`. Null on a Unix socket, where the pid of the client's process may be known. */
  address: text.nullable(),
  pid: whole.optional(),
  user: text,
  application: text.nullable(),
});
export type PoolClient = z.infer<typeof poolClient>;

const poolServer = z.object({
  id: text,
  /** Its backend's. Null while it logs in. */
  pid: whole.nullable(),
  /** The pooler's end, as the server shows its client. Null on a Unix socket. */
  address: text.nullable(),
  /** To within a second or two. */
  openedAt: time,
  client: poolClient.optional(),
  /** The look that first showed this client, unless that was the first look of all. */
  servesSince: time.optional(),
});
export type PoolServer = z.infer<typeof poolServer>;

const pool = z.object({
  database: text,
  user: text,
  mode: text,
  target: z.object({ host: text, port: whole, database: text }),
  paused: z.boolean(),
  /** In these four, 0 is none. `userLimit` is null where the pooler does not show it. */
  size: whole,
  reserve: whole,
  databaseLimit: whole,
  userLimit: whole.nullable(),
  /** The pooler left `size` in doubt, so it was told from how far the pool has grown. */
  isSizeInferred: z.literal(true).optional(),
  servers: list(poolServer),
  /** `since` stays the same for as long as one wait lasts. */
  queue: list(poolClient.extend({ since: time })),
});
export type Pool = z.infer<typeof pool>;

const pooler = z.object({
  /** Those with a server connection or a queue. */
  pools: list(pool),
  /** As a whole. Null where it does not show that. */
  paused: z.boolean().nullable(),
  /** Null if a client may queue for ever. */
  waitTimeoutMillis: time.nullable(),
});
export type Pooler = z.infer<typeof pooler>;

export const instanceSchema = z
  .object({
    /** `host:port`. */
    server: text,
    host: text,
    /** The `server` through which its cluster was named; and on Greenplum, the content id (-1 on the coordinator). */
    cluster: text.nullable(),
    segment: whole.nullable(),
    source: z.enum(['sql', 'coordinator', 'titles', 'trace', 'none']),
    /** Why there is no connection: it turned us away, or it is down, full or not answering. */
    failure: z.enum(['rejected', 'unavailable']).nullable(),
    /** Its postmaster's start in epoch microseconds, a slash and its port. Equal for one server that was named twice. */
    identity: text.nullable(),
    /** What initdb gave it, which its standbys and copies share. Absent where it cannot be read. */
    systemId: text.optional(),
    /** The network address on which it took our connection, unless that is loopback or a Unix socket. */
    address: text.optional(),
    /** Present if our own connection comes through a pooler: that pooler's address, as in `Backend.client` but with no port. */
    poolerHost: text.optional(),
    /** It is in recovery. */
    isStandby: z.boolean().optional(),
    clock: time,
    engine: engineSchema.nullable(),
    backends: list(backendSchema),
    locks: list(lock),
    /** Present when the lock table is too large to read whole in every look, so that `locks` is only a part of it. */
    lockSummary: lockSummary.optional(),
    prepared: list(preparedTransaction),
    /** What `pg_blocking_pids` said of the few waiters that it was asked about. */
    blockers: byNumber(list(whole)),
    blindSpots: list(blindSpot),
    /** Lists that the waits of any instance in the look refer to. With a list in each wait, N segments would cost N². */
    peerLists: z.record(listKey, list(peer)).optional(),
    /** The port that it listens on, which a tunnel or a container hides from `server`. */
    port: whole.optional(),
    /** Greenplum only: the `address:port` of its mirror, or of the coordinator's standby. */
    mirror: text.optional(),
    degradation: degradationSchema.optional(),
    /** Greenplum only: those that some statement waits for. */
    resourceQueues: list(resourceQueueSchema).optional(),
    /** Citus only: its node id and group (0 on the coordinator), and the databases that are other clusters. */
    member: z.object({ id: whole, group: whole, unwatchedDatabases: list(text) }).optional(),
    /** Present when its processes can be seen. Pids are comparable where `machine` is equal. */
    postmaster: z
      .object({
        machine: text,
        pid: whole,
        state: text,
        /** For a server with pids of its own: where it is seen from. The pids that /proc gave mean something only there. */
        container: z.enum(['from inside', 'from outside']).optional(),
      })
      .optional(),
    /** While it takes no connections for that reason, with the time since it began. */
    phase: z.object({ name: z.enum(['starting', 'stopping']), millis: time.nullable() }).optional(),
    /** The engine's count of the deadlocks that it has ended, for each database that has had any. */
    deadlocks: z.record(text, whole).optional(),
    /** The engine's counts of ended transactions, for each database that has had a rollback. */
    transactions: z.record(text, z.object({ commits: z.number(), rollbacks: z.number() })).optional(),
    /** Read only while some process waits on replication or recovery. */
    replication: replication.optional(),
    /** Each is read only while a session waits for that work. */
    checkpoint: checkpoint.optional(),
    archiving: archivingSchema.optional(),
    background: backgroundSchema.optional(),
    /** Among the relations of the sessions that have waited for a lock, or have deleted for long. */
    dependencies: list(dependencySchema).optional(),
    /** Those that prevention may advise, as far as the server has them. */
    settings: list(settingSchema).optional(),
    /** How many connections ordinary roles may have in all. */
    connectionSlots: whole.optional(),
    mariadb: mariadbSchema.optional(),
    /** For a pooler's console, which has no backends or locks. */
    pooler: pooler.optional(),
    /** For the source `trace`, which has no locks. */
    trace: traceSchema.optional(),
  })
  // The collector relies on these.
  .refine(({ backends, locks, lockSummary }) => {
    const pids = new Set(backends.map(({ pid }) => pid));
    return (
      pids.size === backends.length &&
      locks.every(({ pid, granted }) => (pid === null ? granted : pids.has(pid))) &&
      (lockSummary?.groups ?? []).every(({ pid }) => pid === null || pids.has(pid))
    );
  }, 'each process must be listed once, and each lock must belong to one')
  .refine(({ failure, blindSpots }) => !failure || blindSpots.length > 0, 'a failure must have a reason')
  .refine(({ source, engine }) => source !== 'sql' || engine, 'a server that answered must have an engine');
/** One postmaster and its processes: a PostgreSQL server, or a Greenplum coordinator or segment. */
export type Instance = z.infer<typeof instanceSchema>;

const look = z.object({
  takenAt: time,
  instances: list(instanceSchema),
});
export type Look = z.infer<typeof look>;

/** The value as `schema` has it, or an InputError that names the first place where it differs. */
export function parseWith<T>(schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0]!;
  throw new InputError(`not a valid ${what}: ${[path.join('.'), message].filter(Boolean).join(': ')}`);
}

export const parseLook = (value: unknown): Look => parseWith(look, value, 'observation');
