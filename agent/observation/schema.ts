import { z } from 'zod';
import { InputError } from '../errors.js';
import type { Backend, ExecutorMemory, Instance, Look } from './types.js';

/** Above the most that a server allows: 1 MB of query text, and 262,143 connections. */
const MAX_TEXT = 4 << 20;
const MAX_ITEMS = 1 << 22;
/** The range of a Date. */
const MAX_TIME = 8.64e15 / 2;

const text = z.string().max(MAX_TEXT);
const whole = z.number().int();
const time = z.number().min(-MAX_TIME).max(MAX_TIME);
const list = <T extends z.ZodType>(item: T): z.ZodArray<T> => z.array(item).max(MAX_ITEMS);
const byNumber = <T extends z.ZodType>(value: T): z.ZodRecord<z.ZodString, T> =>
  z.record(z.string().regex(/^\d{1,10}$/), value);

const peer = z.object({ segment: whole, pid: whole });
const listKey = z.string().regex(/^[0-9a-f]{0,64}$/);
const motion = { interconnect: whole, motion: whole };

const memory: z.ZodType<ExecutorMemory> = z.object({
  progress: text.nullable(),
  wait: z
    .discriminatedUnion('kind', [
      z.object({ kind: z.literal('receive'), ...motion, merging: z.boolean(), senders: listKey }),
      z.object({
        kind: z.literal('send'),
        ...motion,
        endOfStream: z.boolean(),
        needs: z.enum(['all', 'any']),
        receivers: listKey,
        unacknowledged: listKey,
      }),
      z.object({ kind: z.literal('share'), share: whole, role: z.enum(['consumer', 'producer']) }),
      z.object({ kind: z.literal('dispatch'), executors: list(peer), sending: z.boolean() }),
      z.object({ kind: z.literal('connect'), ports: list(whole) }),
      z.object({ kind: z.literal('client'), direction: z.enum(['read', 'write']) }),
    ])
    .nullable(),
  interconnects: list(whole),
  backlog: list(z.object({ ...motion, senders: listKey })),
  openShares: list(whole),
  plan: z
    .object({
      motions: byNumber(z.enum(['gather', 'broadcast', 'redistribute'])),
      shares: byNumber(z.object({ producer: whole.nullable(), consumers: list(whole) })),
    })
    .nullable(),
  dispatches: list(list(peer.extend({ slice: whole }))),
});

const localProcess = z.object({ pid: whole, command: text, stopped: z.literal(true).optional() });

export const backendSchema: z.ZodType<Backend> = z.object({
  pid: whole,
  type: text.nullable(),
  database: text.nullable(),
  user: text.nullable(),
  application: text.nullable(),
  client: text.nullable(),
  state: text.nullable(),
  query: text.nullable(),
  waitEvent: z.object({ type: text, name: text }).nullable(),
  startedAt: time.nullable(),
  transactionStartedAt: time.nullable(),
  queryStartedAt: time.nullable(),
  stateChangedAt: time.nullable(),
  hasTransactionId: z.boolean(),
  leaderPid: whole.nullable(),
  session: whole.nullable(),
  resourceGroup: z.object({ id: whole, name: text }).nullable(),
  xmin: whole.optional(),
  snapshotBlockers: list(whole).optional(),
  rowLockers: list(z.object({ xid: text, mode: text })).optional(),
  superuser: z.literal(true).optional(),
  progress: z
    .object({ command: text, phase: text.nullable(), done: z.number(), total: z.number().nullable() })
    .optional(),
  foreignServers: list(
    z.object({
      address: z.object({ host: text, port: whole }).nullable(),
      database: text.optional(),
      application: text.optional(),
      query: text.optional(),
    }),
  ).optional(),
  hold: z.object({ id: text, state: text, leftMillis: z.number().nullable() }).optional(),
  process: z
    .object({
      state: text,
      cpuMillis: z.number(),
      sleeps: whole,
      connections: list(
        z.object({
          near: text,
          far: text,
          awaited: z.enum(['yes', 'perhaps', 'no']),
          peer: localProcess.optional(),
        }),
      ).optional(),
      client: localProcess.optional(),
      traffic: z.object({ mark: text, quietMillis: z.number().nullable() }).optional(),
      interrupts: z.object({ heldOff: z.boolean(), barrierPending: z.boolean() }).optional(),
    })
    .optional(),
  executor: z
    .object({ command: whole.nullable(), slice: whole.nullable(), memory: memory.optional() })
    .optional(),
});

const position = z.number().nullable();

export const instanceSchema: z.ZodType<Instance> = z
  .object({
    server: text,
    host: text,
    cluster: text.nullable(),
    segment: whole.nullable(),
    source: z.enum(['sql', 'coordinator', 'titles', 'none']),
    failure: z.enum(['rejected', 'unavailable']).nullable(),
    identity: text.nullable(),
    clock: time,
    engine: z
      .object({
        family: z.enum(['postgresql', 'greenplum6', 'greenplum7', 'cloudberry']),
        versionNumber: whole,
        version: text,
        deadlockTimeoutMillis: z.number().nullable(),
        globalDetectorPeriodMillis: z.number().nullable(),
      })
      .nullable(),
    backends: list(backendSchema),
    locks: list(
      z.object({
        tag: text,
        type: text,
        object: text,
        mode: text,
        granted: z.boolean(),
        pid: whole.nullable(),
        transaction: text,
        waitStartedAt: time.nullable(),
        heldToEnd: z.boolean().optional(),
      }),
    ),
    prepared: list(
      z.object({
        gid: text,
        xid: text,
        transaction: text.nullable(),
        database: text.nullable(),
        owner: text.nullable(),
        preparedAt: time,
      }),
    ),
    blockers: byNumber(list(whole)),
    blindSpots: list(
      z.object({
        what: text,
        fix: text,
        lacks: z.enum(['activity', 'processes', 'memory']).optional(),
        minor: z.literal(true).optional(),
      }),
    ),
    peerLists: z.record(listKey, list(peer)).optional(),
    port: whole.optional(),
    mirror: text.optional(),
    postmaster: z.object({ machine: text, pid: whole, state: text }).optional(),
    replication: z
      .object({
        position,
        synchronousNames: text,
        standbyDelayMillis: z.number().nullable(),
        senders: list(
          z.object({ pid: whole, synchronous: z.boolean(), flushed: position, replayed: position }),
        ),
        activeSlots: list(z.object({ name: text, pid: whole })),
        subscribers: list(z.object({ subscription: whole, pid: whole })),
      })
      .optional(),
  })
  // The collector relies on these.
  .refine(({ backends, locks }) => {
    const pids = new Set(backends.map(({ pid }) => pid));
    return (
      pids.size === backends.length &&
      locks.every(({ pid, granted }) => (pid === null ? granted : pids.has(pid)))
    );
  }, 'each process must be listed once, and each lock must belong to one')
  .refine(({ failure, blindSpots }) => !failure || blindSpots.length > 0, 'a failure must have a reason')
  .refine(({ source, engine }) => source !== 'sql' || engine, 'a server that answered must have an engine');

const look: z.ZodType<Look> = z.object({ takenAt: time, instances: list(instanceSchema) });

/** The value as `schema` has it, or an InputError that names the first place where it differs. */
export function parseWith<T>(schema: z.ZodType<T>, value: unknown, what: string): T {
  const result = schema.safeParse(value);
  if (result.success) return result.data;
  const { path, message } = result.error.issues[0]!;
  throw new InputError(`not a valid ${what}: ${[path.join('.'), message].filter(Boolean).join(': ')}`);
}

export const parseLook = (value: unknown): Look => parseWith(look, value, 'observation');
