/** What one host is asked to probe: plain data that survives JSON, with every name resolved. */
import { z } from 'zod';
import { endpointSchema } from '../connect/endpoint-schema.js';
import { profileSchema } from './profile.js';

const numbers = z.array(z.int()).optional();
const texts = z.array(z.string());
export const digits = z.string().regex(/^-?\d{1,20}$/);

const wantedInstance = z.object({
  /** `host:port`, as events and holds will name it. */
  server: z.string(),
  segment: z.int().nullable(),
  /** `pg_postmaster_start_time()` in epoch microseconds, which finds it through tunnels and containers too. */
  startedAt: digits.nullable(),
  /** Without a start time, it is the postmaster that listens here. */
  endpoint: endpointSchema,
  /** A coordinator that is probed only to learn which application each session belongs to. */
  onlyForSessions: z.boolean().optional(),
});
/** A postmaster that may run on this host. */
export type WantedInstance = z.infer<typeof wantedInstance>;

export const subjectSchema = z.union([
  z.object({ process: z.int().positive() }),
  z.object({ instances: z.array(wantedInstance).min(1) }),
]);
export type Subject = z.infer<typeof subjectSchema>;

const objectFilter = z.object({
  types: z.array(z.int()),
  /** The first words of the key, as decimal numbers. */
  key: z.array(digits).min(1).max(2),
});
export type ObjectFilter = z.infer<typeof objectFilter>;

const filter = z.object({
  objects: z.array(objectFilter).optional(),
  types: numbers,
  modes: numbers,
  /** Pids, the leaders of parallel workers and Greenplum sessions are one list. */
  pids: numbers,
  leaders: numbers,
  sessions: numbers,
  applications: texts.optional(),
  /** Greenplum's executors do not know their application, so these are its sessions so far. */
  applicationSessions: numbers,
  slices: numbers,
});
/** All the lists must match, and any entry of each. A missing list matches everything. */
export type Filter = z.infer<typeof filter>;

export const probeRequestSchema = z.object({
  subject: subjectSchema,
  profile: profileSchema,
  filter,
});
export type ProbeRequest = z.infer<typeof probeRequestSchema>;

export const traceRequestSchema = z.object({
  ...probeRequestSchema.shape,
  /** Whether to probe more than the paths that sleep: acquire and release, and the per-row functions. */
  locks: z.boolean(),
  rows: z.boolean(),
  stack: z.boolean(),
});
export type TraceRequest = z.infer<typeof traceRequestSchema>;

export const armedSchema = z.object({
  probes: z.int(),
  /** The instances that were found on this host, and the others. */
  servers: texts,
  elsewhere: texts,
  /** Optional functions that the binary lacks. */
  missing: texts,
});
export type Armed = z.infer<typeof armedSchema>;
