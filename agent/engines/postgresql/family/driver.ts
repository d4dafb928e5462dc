/** What differs between the engines that speak PostgreSQL's protocol. Each has a folder, and a line in drivers.ts. */
import type { ClientConnection } from '../connect/open.js';
import type { Target } from '../connect/target.js';
import type { ObservedInstance } from '../../../host/inspection.js';
import type { InstanceWatcher, Reading } from './instance.js';
import type { Backend, BlindSpot, Engine, Instance } from '../../../observation/types.js';
import type { PlanDialect } from '../plans/tree.js';
import type { Profile } from '../../../probes/profile.js';
import type { Session } from '../sql/session.js';
import type { LockRow } from '../sql/views.js';

/** `Facts` is what one look reads from the named server. The agent only carries it from `read` to `watch`. */
export interface EngineDriver<Facts extends object = object> {
  name: string;
  families: Engine['family'][];
  /** Whether a trace or a hold reaches the instances behind the named one too. */
  isCluster: boolean;
  /** Undefined if the server is not this engine. Otherwise it takes the connection over, and may replace it. */
  recognise(opened: NewConnection): Promise<Session | undefined>;
  /** True if this server is of this engine, and must get its time limits at start-up rather than by SET. */
  needsLimitsAtStartUp?(connection: ClientConnection): boolean;
  /** Exchanges a watching session for one that can take a lock, where the two differ. */
  sessionForLocking?(target: Target, session: Session, signal: AbortSignal): Promise<Session>;
  read(session: Session): Promise<Facts>;
  /** Called once the named server has answered. */
  watch(target: Target, named: InstanceWatcher, session: Session): ServerWatch<Facts>;
  /** Absent if it has no backends to read on its host. */
  host?: HostSupport;
  /** Absent if it cannot be traced or held. */
  probes?: ProbeSupport;
}

/** A new connection to a server whose engine is not known yet. Nothing has been sent since start-up. */
export interface NewConnection {
  target: Target;
  connection: ClientConnection;
  signal: AbortSignal;
  /** SHOW ALL after a SET LOCAL, sent when a driver first asks for it. */
  settings(): Promise<Map<string, string>>;
}

/** What is kept between the looks at one named server and at those behind it. */
export interface ServerWatch<Facts extends object = object> {
  /** The hosts of all its instances, if the server lists them. */
  readonly hostNames?: string[];
  /** Of the instances other than the named one. */
  readonly watchers?: InstanceWatcher[];
  /** Never throws. The named server comes first. */
  observe(reading: Reading<Facts>, names: 'now' | 'later'): Promise<ObservedInstance[]>;
  close(): void;
}

/** What is particular to reading the engine's processes on their host. */
export interface HostSupport {
  /** What is lost when they are not visible. */
  unseen: BlindSpot;
  memoryReader?(instance: Instance): MemoryReader | undefined;
  /** How to read a running statement's plan from memory. Loaded when one is first asked for. */
  plans?(): Promise<PlanDialect>;
  /** Its only clients are the engine's own processes. */
  isInternal?(instance: Instance): boolean;
  /** It can be part of a wait although it is idle and has no lock. */
  mattersWhileIdle?(backend: Backend): boolean;
  /** The sockets that it sleeps on may lead to the engine's own processes. */
  mayAwaitOwnProcesses?(backend: Backend): boolean;
}

export interface MemoryReader {
  beginLook(): void;
  /** Adds to the instance's backends, and says what could not be read. */
  read(postmaster: number, instance: Instance): BlindSpot[];
}

interface ProbeSupport {
  profiles: Profile[];
  profileName(engine: Engine): string;
  /** The columns of `pg_locks` for the engine's own types of lock, from the four fields of a tag. */
  lockColumns?(fields: TagFields, family: Engine['family']): Record<string, Partial<LockRow>>;
  sessions?: DistributedSessions;
}

type TagFields = [number, number, number, number];

/** How probes follow a session whose work runs in executors on other instances. */
export interface DistributedSessions {
  /** The `segment` of the instance that clients connect to. */
  coordinator: number;
  sessionVariable: string;
  sliceVariable: string;
  /** Where a process keeps its `segment`. */
  segmentField: { variable: string; offset: number };
  /** A coordinator backend calls this before it gives work to executors. */
  dispatchFunction: string;
}
