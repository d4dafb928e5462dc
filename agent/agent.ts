import type { Hosts } from './host/hosts.js';
import type { Backend, Instance, PlanReading } from './observation/types.js';

export type SignalAction = 'cancel' | 'terminate';

/** Whose sessions our account may cancel and terminate. `fix` is there for those that it may not. */
export interface SignalRights {
  heading: string;
  rights: { whom: string; fix?: string }[];
}

/** What a bug report says of a server. */
export interface PlanSettings {
  version: string;
  /** As our own session has them. */
  settings: Record<string, string>;
  /** Those that were set for a role or a database. Null stands for all. */
  overrides: { role: string | null; database: string | null; name: string; value: string }[];
}

/** All that the collector needs in order to watch one named server, whatever its engine and however it is reached. */
export interface Agent {
  /** What the user typed, which may hold a password. */
  readonly given: string;
  /** Tells it from another server that is reached at the same address. */
  readonly qualifier: string;
  /** Whether it was named as a pooler, which is known before it has ever answered. */
  readonly isPooler: boolean;
  readonly hosts: Hosts;
  /**
   * Never throws, and never takes long: what it cannot see is a blind spot. The named server comes first.
   * With names `later`, ids stand in for those not known yet, which are fetched for the next look.
   */
  look(names?: 'now' | 'later'): Promise<Instance[]>;
  /** Whether this instance can answer `askBlockers`. */
  namesBlockers(instance: Instance): boolean;
  askBlockers(server: string, pids: number[]): Promise<Record<number, number[]>>;
  /** False if `precondition`, in the engine's own language, no longer holds. Throws RefusedError if the server refuses. */
  signal(server: string, action: SignalAction, precondition: string): Promise<boolean>;
  /** On the named server. It may throw, since the catalogs that say it can be locked. */
  signalRights(): Promise<SignalRights>;
  mayHavePlan(backend: Backend): boolean;
  readPlan(instance: Instance, backend: Backend): Promise<PlanReading>;
  /** Those of the server, and of this backend's role and database. */
  planSettings(server: string, backend: Backend): Promise<PlanSettings>;
  close(): void;
}
