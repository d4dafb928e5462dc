/** The work that a server does by itself, for which no session waits. */
import { z } from 'zod';
import { list, text, time, whole } from './primitives.js';

export const archivingSchema = z.object({
  archivedAt: time.nullable(),
  /** When the oldest file that is not archived yet became ready, to the second. Null if the role may not list them. */
  pendingSince: time.nullable(),
  /** The last one. */
  failure: z.object({ file: text, at: time }).nullable(),
});
export type Archiving = z.infer<typeof archivingSchema>;

const subscription = z.object({
  name: text,
  database: text.nullable(),
  /** Its slot on the publisher. */
  slot: text.nullable(),
  /** One of its workers that apply changes, and one of those that copy a table. */
  applyPid: whole.nullable(),
  copyPid: whole.nullable(),
  /** Counted from PostgreSQL 15. */
  applyErrors: whole.nullable(),
  copyErrors: whole.nullable(),
  /** A table whose first copy has not ended. It is looked for only once a copy has failed. */
  uncopied: text.nullable(),
});
export type Subscription = z.infer<typeof subscription>;

const horizonHolder = z.object({
  /** `feedback` is a standby's, through its walsender. */
  kind: z.enum(['session', 'prepared', 'feedback', 'slot']),
  pid: whole.nullable(),
  slot: text.nullable(),
  /** The oldest transaction that it needs, and how many have begun since. */
  xid: whole,
  age: whole,
  /** Null if it holds back every database. */
  database: whole.nullable(),
  catalogsOnly: z.boolean(),
});
/** Whoever keeps vacuum from removing the rows that have died since `xid`. */
export type HorizonHolder = z.infer<typeof horizonHolder>;

const bloatedTable = z.object({
  database: whole,
  databaseName: text,
  name: text,
  isCatalog: z.boolean(),
  dead: z.number(),
  live: z.number(),
  vacuumedAt: time.nullable(),
});
export type BloatedTable = z.infer<typeof bloatedTable>;

export const backgroundSchema = z.object({
  /** It is read in every look only while something in it is amiss. */
  readAt: time,
  /** How long the server waits before it starts a worker or a WAL receiver again. */
  retryMillis: time,
  /** Those that are enabled. */
  subscriptions: list(subscription),
  /** The logical slots, and how much WAL their consumers have not confirmed. */
  slots: list(z.object({ name: text, behindBytes: z.number() })),
  /** While the archiver's last try has failed, or it has no process. */
  archiving: archivingSchema.optional(),
  /** On a standby that is meant to stream. `position` is what it has replayed, and is read only while it does not stream. */
  upstream: z
    .object({ isStreaming: z.boolean(), position: z.number().nullable(), replayedAt: time.nullable() })
    .optional(),
  /** While dead rows pile up and someone holds an old transaction id. The oldest holder and the most dead rows come first. */
  horizon: z.object({ holders: list(horizonHolder), tables: list(bloatedTable) }).optional(),
});
export type Background = z.infer<typeof backgroundSchema>;
