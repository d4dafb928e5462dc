/** What one host is asked to probe: plain data that survives JSON, with every name resolved. */
import type { Endpoint } from '../connect/target.js';
import type { Profile } from './profile.js';

/** A postmaster that may run on this host. */
export interface WantedInstance {
  /** `host:port`, as events and holds will name it. */
  server: string;
  segment: number | null;
  /** `pg_postmaster_start_time()` in epoch microseconds, which finds it through tunnels and containers too. */
  startedAt: string | null;
  /** Without a start time, it is the postmaster that listens here. */
  endpoint: Endpoint;
  /** A coordinator that is probed only to learn which application each session belongs to. */
  onlyForSessions?: boolean;
}

export type Subject = { instances: WantedInstance[] } | { process: number };

export interface ObjectFilter {
  types: number[];
  /** The first words of the key, as decimal numbers. */
  key: string[];
}

/** All the lists must match, and any entry of each. A missing list matches everything. */
export interface Filter {
  objects?: ObjectFilter[];
  types?: number[];
  modes?: number[];
  /** Pids, the leaders of parallel workers and Greenplum sessions are one list. */
  pids?: number[];
  leaders?: number[];
  sessions?: number[];
  applications?: string[];
  /** Greenplum's executors do not know their application, so these are its sessions so far. */
  applicationSessions?: number[];
  slices?: number[];
}

export interface ProbeRequest {
  subject: Subject;
  profile: Profile;
  filter: Filter;
}

export interface TraceRequest extends ProbeRequest {
  /** Whether to probe more than the paths that sleep: acquire and release, and the per-row functions. */
  locks: boolean;
  rows: boolean;
  stack: boolean;
}

export interface Armed {
  probes: number;
  /** The instances that were found on this host, and the others. */
  servers: string[];
  elsewhere: string[];
  /** Optional functions that the binary lacks. */
  missing: string[];
}

export interface TraceListener<Event> {
  armed(armed: Armed): void;
  /** Batches come in order of time, ten a second at most. */
  events(events: Event[]): void;
}

export const namesLocks = ({ objects, types, modes }: Filter): boolean => Boolean(objects ?? types ?? modes);
export const namesProcesses = ({ pids, sessions, applications }: Filter): boolean =>
  Boolean(pids ?? sessions ?? applications);
