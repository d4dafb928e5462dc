/** What is asked of a hold and what it reports: plain data that survives JSON. */
import { z } from 'zod';
import { endpointSchema } from '../connect/endpoint-schema.js';
import { mariadbTargetSchema } from '../engines/mariadb/target-schema.js';
import { armedSchema, digits, probeRequestSchema } from '../probes/request-schema.js';
import { FUNCTION_NAME } from './function-name.js';

export const millis = z
  .number()
  .positive()
  .max(24 * 3_600_000);
const limits = { patienceMillis: millis, leaseMillis: millis };

const moment = z.enum(['release', 'acquire', 'send', 'recv', 'eos', 'entry']);
export type StopPoint = z.infer<typeof moment>;

const stopRequest = z.object({
  kind: z.literal('stop'),
  ...probeRequestSchema.shape,
  moment,
  /** The function, for the moment `entry`. */
  at: z.string().regex(FUNCTION_NAME).optional(),
  /** How many processes to catch, and how long to wait for them. */
  count: z.int().positive(),
  /** How many matches pass first. */
  skip: z.int().nonnegative().optional(),
  ...limits,
  /** Names for the report alone, by the words of a lock's key in hexadecimal, joined by a slash. */
  names: z.record(z.string(), z.string()),
});
/** Stops processes at a probe point. */
export type StopRequest = z.infer<typeof stopRequest>;

const lockRequest = z.object({
  kind: z.literal('lock'),
  ...limits,
  target: z.union([
    mariadbTargetSchema,
    z.object({
      endpoints: z.tuple([endpointSchema], endpointSchema),
      user: z.string(),
      database: z.string(),
      home: z.string(),
      parameters: z.record(z.string(), z.string()),
      passwordCommand: z.array(z.string()).optional(),
    }),
  ]),
  statement: z.string(),
  /** In words: `AccessExclusiveLock on table public.t`. */
  lock: z.string(),
});
/** Takes a lock through SQL. */
export type LockRequest = z.infer<typeof lockRequest>;

export const holdRequestSchema = z.discriminatedUnion('kind', [stopRequest, lockRequest]);
export type HoldRequest = z.infer<typeof holdRequestSchema>;

const hold = z.object({
  /** Of the command that made it, which may hold several processes. */
  id: z.string(),
  /** As the server reports it. */
  pid: z.int(),
  /** `host:port` as that command named it; null for a bare process. */
  server: z.string().nullable(),
  /** The postmaster's start in epoch microseconds, which `Instance.identity` begins with. */
  serverStartedAt: digits.nullable(),
  /** The postmaster's pid on this host; null for a lock that was taken through SQL, and for a bare process. */
  postmaster: z.int().nullable(),
  segment: z.int().nullable(),
  /** `lock`: the backend is our own and not stopped. */
  moment: z.union([moment, z.literal('lock')]),
  /** Follows "pid 7 is": `stopped as it is about to release AccessExclusiveLock on table public.t`. */
  state: z.string(),
  since: z.number(),
  leaseEndsAt: z.number(),
});
/** One held process. Times are epoch milliseconds on the clock of the host that holds it. */
export type Hold = z.infer<typeof hold>;

export const releasedSchema = z.object({
  released: z.array(hold),
  /** Commands that had caught nothing yet, and now will not. */
  disarmed: z.int(),
  /** Root's holds, which another user cannot release. */
  forbidden: z.int(),
});
export type Released = z.infer<typeof releasedSchema>;

const passed = z.object({
  criticalSection: z.int(),
  lightweightLock: z.int(),
  signalHandler: z.int(),
  /** In a background process, a second thread, or a backend that is still starting. */
  notClient: z.int(),
});
/** How many calls of a function have matched, but were not safe to stop. Each has one reason. */
export type Passed = z.infer<typeof passed>;

export const holdEventSchema = z.discriminatedUnion('event', [
  z.object({ event: z.literal('armed'), ...armedSchema.shape }),
  z.object({ event: z.literal('passed'), passed }),
  z.object({ event: z.literal('holding'), hold }),
  z.object({ event: z.literal('released'), hold, heldMillis: z.number(), reason: z.string() }),
]);
export type HoldEvent = z.infer<typeof holdEventSchema>;
