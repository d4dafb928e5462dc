/** Validates what crosses between a command and a host that it does not run on. */
import { z } from 'zod';
import type { Hold, HoldEvent, HoldRequest, Released } from '../holds/hold.js';
import { profileSchema } from './profile.js';
import type { Armed, Subject, TraceRequest } from './request.js';

const numbers = z.array(z.int()).optional();
const texts = z.array(z.string());
const digits = z.string().regex(/^-?\d{1,20}$/);
const millis = z
  .number()
  .positive()
  .max(24 * 3_600_000);
const moment = z.enum(['release', 'acquire', 'send', 'recv', 'eos']);
const endpoint = z.object({ host: z.string(), address: z.string(), port: z.int() });

export const subjectSchema: z.ZodType<Subject> = z.union([
  z.object({ process: z.int().positive() }),
  z.object({
    instances: z
      .array(
        z.object({
          server: z.string(),
          segment: z.int().nullable(),
          startedAt: digits.nullable(),
          endpoint,
          onlyForSessions: z.boolean().optional(),
        }),
      )
      .min(1),
  }),
]);

const probeRequest = {
  subject: subjectSchema,
  profile: profileSchema,
  filter: z.object({
    objects: z.array(z.object({ types: z.array(z.int()), key: z.array(digits).min(1).max(2) })).optional(),
    ...{
      types: numbers,
      modes: numbers,
      pids: numbers,
      leaders: numbers,
      sessions: numbers,
      slices: numbers,
    },
    applications: texts.optional(),
    applicationSessions: numbers,
  }),
};

export const traceRequestSchema: z.ZodType<TraceRequest> = z.object({
  ...probeRequest,
  locks: z.boolean(),
  rows: z.boolean(),
  stack: z.boolean(),
});

const limits = { patienceMillis: millis, leaseMillis: millis };

export const holdRequestSchema: z.ZodType<HoldRequest> = z.discriminatedUnion('kind', [
  z.object({
    kind: z.literal('stop'),
    ...probeRequest,
    ...limits,
    moment,
    count: z.int().positive(),
    names: z.record(z.string(), z.string()),
  }),
  z.object({
    kind: z.literal('lock'),
    ...limits,
    target: z.object({
      endpoints: z.tuple([endpoint], endpoint),
      user: z.string(),
      database: z.string(),
      home: z.string(),
      parameters: z.record(z.string(), z.string()),
    }),
    statement: z.string(),
    lock: z.string(),
  }),
]);

const armed = { probes: z.int(), servers: texts, elsewhere: texts, missing: texts };
export const armedSchema: z.ZodType<Armed> = z.object(armed);

const hold: z.ZodType<Hold> = z.object({
  id: z.string(),
  pid: z.int(),
  server: z.string().nullable(),
  serverStartedAt: digits.nullable(),
  postmaster: z.int().nullable(),
  segment: z.int().nullable(),
  moment: z.union([moment, z.literal('lock')]),
  state: z.string(),
  since: z.number(),
  leaseEndsAt: z.number(),
});

export const holdEventSchema: z.ZodType<HoldEvent> = z.discriminatedUnion('event', [
  z.object({ event: z.literal('armed'), ...armed }),
  z.object({ event: z.literal('holding'), hold }),
  z.object({ event: z.literal('released'), hold, heldMillis: z.number(), reason: z.string() }),
]);

export const releasedSchema: z.ZodType<Released> = z.object({
  released: z.array(hold),
  disarmed: z.int(),
  forbidden: z.int(),
});
