import { z } from 'zod';

const common = {
  /** Epoch milliseconds on the probed host's clock, to the microsecond. */
  time: z.number(),
  /** As the server reports it. */
  pid: z.int(),
  /** `host:port` as in `Instance.server`; null for a bare process. */
  server: z.string().nullable(),
  /** Greenplum only. */
  segment: z.int().optional(),
  session: z.int().optional(),
  slice: z.int().optional(),
  /** A bare process only. */
  thread: z.int().optional(),
  /** The innermost frame first. */
  stack: z.array(z.string()).optional(),
};

const lockEventSchema = z.object({
  /** `get` is the request. `cancel` ends a request that was not granted. */
  event: z.enum(['get', 'wait', 'grant', 'cancel', 'release']),
  ...common,
  /** As in `pg_locks.locktype`, or `barrier`. */
  type: z.string(),
  /** The two 64-bit words that identify the enqueue, in hexadecimal. */
  key: z.tuple([z.string(), z.string()]),
  /** In words: `table public.t`. */
  object: z.string(),
  /** Equals `Lock.tag` of the same object. Only a server's locks have it. */
  tag: z.string().optional(),
  mode: z.string().nullable(),
  /** On `grant`, and on the `cancel` of a wait. */
  waitedUs: z.number().optional(),
  /** On `release`. */
  heldUs: z.number().optional(),
  /** Why it was released or cancelled: `commit`, `lock timeout`. */
  reason: z.string().optional(),
});

const flowEventSchema = z.object({
  event: z.enum(['send', 'recv', 'eos', 'stop']),
  ...common,
  /** `motion 2`, or `tuple queue`. */
  object: z.string(),
  motion: z.int().optional(),
  /** Without a pid, it is all or any of that slice's processes. */
  peer: z.object({ pid: z.int().optional(), segment: z.int().optional(), slice: z.int().optional() }),
  /** `send` and `recv` are sums over a short period, of rows or of the times that the process slept. */
  rows: z.int().optional(),
  sleeps: z.int().optional(),
  waitedUs: z.number().optional(),
});

/** What was held at this time has no `release`, as the lost events may have included it. */
const lostEventSchema = z.object({ event: z.literal('lost'), time: z.number(), count: z.int() });

export const probeEventSchema = z.discriminatedUnion('event', [
  lockEventSchema,
  flowEventSchema,
  lostEventSchema,
]);

export type LockEvent = z.infer<typeof lockEventSchema>;
export type FlowEvent = z.infer<typeof flowEventSchema>;
export type ProbeEvent = z.infer<typeof probeEventSchema>;
