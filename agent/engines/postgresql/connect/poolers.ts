/** Our own connection may go through a pooler, and then shares the fate of its other clients. */
import type pg from 'pg';
import { messageOf, TimeoutError } from '../../../errors.js';
import type { BlindSpot } from '../../../observation/types.js';
import type { Endpoint } from '../../../connect/endpoint-schema.js';

/** Linux's PID_MAX_LIMIT. A pooler makes up the pid in its cancel key, from all 32 bits. */
const LARGEST_PID = 1 << 22;
/** One made-up pid in 1,000 could be a real one. PgBouncer also shows in the order of the settings that it keeps for a client. */
const PGBOUNCER_ORDER = 'TimeZone,standard_conforming_strings,application_name';

const GET_PAST =
  "connect to the server's own port, or through a pool that only waitgraph uses; to see the queue, also name the pooler's admin database, as in postgresql://HOST:6432/pgbouncer";

const pooledEndpoints = new WeakSet<Endpoint>();

const announcedPid = (client: pg.Client): number => (client as pg.Client & { processID: number }).processID;

/** A pooler lets a client log in at once, and queues its first statement. So this is all that is known when that hangs. */
export function noteLogin(client: pg.Client, endpoint: Endpoint, announced: Map<string, string>): void {
  const isPooler =
    announcedPid(client) >>> 0 > LARGEST_PID || [...announced.keys()].join().includes(PGBOUNCER_ORDER);
  if (isPooler && !announced.get('server_version')?.endsWith('/bouncer')) pooledEndpoints.add(endpoint);
  else pooledEndpoints.delete(endpoint);
}

export const isPooled = (client: pg.Client, backendPid: number): boolean =>
  announcedPid(client) !== backendPid;

export function ownConnectionSpots(client: pg.Client, backendPid: number): BlindSpot[] {
  if (!isPooled(client, backendPid)) return [];
  return [
    {
      what: "waitgraph's own connection goes through a pooler, so it takes a place in the pool, and will queue and see nothing just when the pool is full",
      fix: GET_PAST,
      minor: true,
    },
  ];
}

/** PgBouncer sends these with the code of a protocol violation, though neither is a refusal of who we are. */
export const isPoolerFull = (error: unknown): boolean =>
  /^query_wait_timeout$|\(max_client_conn\)$/.test(messageOf(error));

/** Undefined unless a pooler is the likely reason for this failure. */
export function queuedInPooler(error: unknown, endpoint: Endpoint): BlindSpot | undefined {
  if (!isPoolerFull(error) && !(error instanceof TimeoutError && pooledEndpoints.has(endpoint)))
    return undefined;
  const cause = messageOf(error).includes('max_client_conn')
    ? 'the pooler takes no more clients'
    : 'waitgraph logged in to a pooler, and is probably queued in its pool';
  return { what: `cannot be read: ${cause} (${messageOf(error)})`, fix: GET_PAST };
}
