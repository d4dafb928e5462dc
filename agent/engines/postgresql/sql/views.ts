import type { LockSummary, Replication } from '../../../observation/types.js';
import { activitySource } from './activity-source.js';
import { dialectOf, select, type Session } from './session.js';

/** Microseconds, as text: exact, and free of DateStyle and time zones. */
export type Micros = string;
/** From PostgreSQL 14, extract() reckons in numeric, which is slower. A float8 has room for the microseconds. */
export const micros = (column: string): string => `(date_part('epoch', ${column}) * 1000000)::bigint`;

/** For JSON, which has numbers of its own. */
export const millis = (column: string): string => `(date_part('epoch', ${column}) * 1000)::bigint`;
export function toMillis(value: Micros): number;
export function toMillis(value: Micros | null): number | null;
export function toMillis(value: Micros | null): number | null {
  return value === null ? null : Number(value) / 1000;
}

/** Objects that initdb made have lower ids. */
export const FIRST_USER_OID = 16384;
export const PG_DATABASE_OID = 1262;

export interface ActivityRow {
  pid: number;
  datid: number | null;
  usesysid: number | null;
  application_name: string | null;
  client_addr: string | null;
  client_port: number | null;
  state: string | null;
  query: Buffer | null;
  /** We fetched only the start of `query`. */
  is_cut?: boolean | null;
  /** `query` fills the room that the server has for it. */
  is_full?: boolean;
  backend_start: Micros | null;
  xact_start: Micros | null;
  query_start: Micros | null;
  state_change: Micros | null;
  has_xid: boolean;
  backend_xmin: string | null;
  backend_type?: string | null;
  wait_event_type?: string | null;
  wait_event?: string | null;
  leader_pid?: number | null;
  sess_id?: number | null;
  waiting_reason?: string | null;
  rsgid?: number | null;
  rsgname?: string | null;
}

export interface LockRow {
  locktype: string;
  database: number | null;
  relation: number | null;
  page: number | null;
  tuple: number | null;
  virtualxid: string | null;
  transactionid: string | null;
  classid: number | null;
  objid: number | null;
  objsubid: number | null;
  virtualtransaction: string;
  pid: number | null;
  mode: string;
  granted: boolean;
  waitstart?: Micros | null;
  mppsessionid?: number;
}

export interface PreparedRow {
  transaction: string;
  gid: Buffer;
  prepared: Micros;
  ownerid: number;
  dbid: number;
}

export interface Views {
  clock: number;
  activity: ActivityRow[];
  locks: LockRow[];
  /** Present when `locks` is only a part of a large table. Unless it `isFresh`, this look has not read the table. */
  summary?: LockSummary & { isFresh: boolean; blockers: Record<number, number[]> };
  prepared: PreparedRow[];
  snapshotBlockers?: Record<number, number[]>;
  replication?: Replication;
}

/** The views of one instance, and the monitor's own backend there. */
export interface OwnViews extends Views {
  self: {
    pid: number;
    clientPort: number | null;
    database: number;
    startedAt: number;
    serverStartedAt: string;
    isStandby: boolean;
    /** The two ends of our connection. Null on a Unix socket. */
    clientAddress: string | null;
    serverAddress: string | null;
    roundTripMillis: number;
  };
}

export function activityColumns(session: Session): string {
  const times = ['backend_start', 'xact_start', 'query_start', 'state_change'].map(
    (t) => `${micros(t)} as ${t}`,
  );
  return `pid, datid, usesysid, application_name, host(client_addr) as client_addr, client_port, state,
    ${times.join(', ')}, backend_xid is not null as has_xid, backend_xmin, ${dialectOf(session).activityColumns.join(', ')}`;
}

export function lockQuery(session: Session): string {
  return `select locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid, objsubid,
      virtualtransaction, pid, mode, granted
      ${session.engine.versionNumber >= 140000 ? `, ${micros('waitstart')} as waitstart` : ''}
      ${dialectOf(session)
        .lockColumns.map((column) => `, ${column}`)
        .join('')}
    from pg_lock_status() where mode <> 'SIReadLock'`;
}

/** When each connection's last look began, on the server's clock. */
export const lookedAt = new WeakMap<Session, Micros>();

/** Nobody, for a backend that has gone on to other work since the last look: the answer would be about another wait. */
export async function readBlockers(
  session: Session,
  pids: number[],
  source: 'pg_blocking_pids' | 'pg_safe_snapshot_blocking_pids' = 'pg_blocking_pids',
): Promise<Record<number, number[]>> {
  const [rows, movedOn] = await select<[{ pid: number; blockers: number[] }, { pid: number }]>(
    session,
    `select pid, ${source}(pid) as blockers from unnest('{${pids.map(Math.trunc).join()}}'::int[]) pid`,
    `select pid from ${activitySource(session)}
      where ${micros('greatest(query_start, xact_start)')} > ${lookedAt.get(session) ?? 'null'}`,
  );
  const others = new Set(movedOn.map(({ pid }) => pid));
  return Object.fromEntries(rows.map(({ pid, blockers }) => [pid, others.has(pid) ? [] : blockers]));
}
