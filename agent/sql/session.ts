import type { QueryResult } from 'pg';
import { openConnection, type Connection } from '../connect/open.js';
import type { Endpoint, Target } from '../connect/target.js';
import { InputError } from '../errors.js';
import type { Engine } from '../observation/types.js';

export interface Session extends Connection {
  engine: Engine;
  settings: Map<string, string>;
}

const STATEMENT_TIMEOUT_MILLIS = 2500;
const LOCK_TIMEOUT_MILLIS = 100;

/** SET LOCAL leaves nothing behind on a pooler's shared connection. */
const TIME_LIMITS = `set local statement_timeout = ${STATEMENT_TIMEOUT_MILLIS}; set local lock_timeout = ${LOCK_TIMEOUT_MILLIS};`;

/** SQL_ASCII turns conversion off: other databases' text need not be valid in this one's encoding. */
const LIMITS =
  `${TIME_LIMITS} set local transaction_read_only = on; ` +
  "set local search_path = pg_catalog, pg_temp; set local client_encoding = 'SQL_ASCII';";

/** Greenplum arms its timer before a SET in the same message, and would dispatch the SET. */
const GREENPLUM_LIMITS =
  `-c statement_timeout=${STATEMENT_TIMEOUT_MILLIS} -c lock_timeout=${LOCK_TIMEOUT_MILLIS} ` +
  '-c default_transaction_read_only=on -c search_path=pg_catalog,pg_temp';

/** Runs statements in one round trip and one read-only transaction, and returns the rows of each. */
export async function select<Rows extends object[]>(
  connection: Connection,
  ...statements: { [K in keyof Rows]: string }
): Promise<{ [K in keyof Rows]: Rows[K][] }> {
  const results = (await connection.client.query(
    `${LIMITS} ${statements.join(';')}`,
  )) as unknown as QueryResult[];
  return results.slice(-statements.length).map((result) => result.rows as object[]) as never;
}

/** Opens the first endpoint that answers and suits `target_session_attrs`; in utility mode on Greenplum. */
export async function openSession(
  target: Target,
  signal: AbortSignal,
  beforeConnecting: (endpoint: Endpoint) => Promise<void>,
): Promise<Session> {
  const wanted = target.parameters.target_session_attrs || 'any';
  let failure: unknown;
  for (const kind of wanted === 'prefer-standby' ? ['standby', 'any'] : [wanted]) {
    for (const endpoint of target.endpoints) {
      try {
        await beforeConnecting(endpoint);
        const session = await openRecognised(target, endpoint, signal);
        if (suits(session.settings, kind)) return session;
        await session.client.end();
        // No refusal of us: in a failover it is so for a moment.
        failure = new Error(`no server is ${kind}, as target_session_attrs asks`);
      } catch (error) {
        failure = error;
      }
    }
  }
  throw failure;
}

/** Utility mode reads one instance alone: it dispatches nothing and takes no resource-group slot. */
export async function openGreenplum(
  target: Target,
  endpoint: Endpoint,
  family: Engine['family'],
  mode: 'utility' | 'dispatch',
  signal: AbortSignal,
): Promise<Session> {
  const role =
    mode === 'dispatch' ? '' : `-c ${family === 'greenplum6' ? 'gp_session_role' : 'gp_role'}=utility`;
  return describe(await openConnection(target, endpoint, `${GREENPLUM_LIMITS} ${role}`, signal));
}

async function openRecognised(target: Target, endpoint: Endpoint, signal: AbortSignal): Promise<Session> {
  const session = await describe(await openConnection(target, endpoint, '', signal));
  const { family, versionNumber, version } = session.engine;
  if (family === 'postgresql' && versionNumber >= 130000) return session;
  await session.client.end();
  if (family === 'postgresql' || versionNumber < 90400) {
    throw new InputError(`${version} is too old: PostgreSQL 13 and Greenplum 6 are the oldest supported`);
  }
  return openGreenplum(target, endpoint, family, 'utility', signal);
}

/** Greenplum runs SHOW without a resource-group slot, but would dispatch a SET to its segments. */
async function describe(connection: Connection): Promise<Session> {
  try {
    const limits = connection.announced.has('gp_server_version') ? '' : TIME_LIMITS;
    const results = [
      await connection.client.query<{ name: string; setting: string }>(`${limits} show all`),
    ].flat();
    const { rows } = results.at(-1)!;
    const settings = new Map(rows.map((row) => [row.name.toLowerCase(), row.setting]));
    return { ...connection, settings, engine: engineOf(settings) };
  } catch (error) {
    connection.socket.destroy();
    throw error;
  }
}

function engineOf(settings: Map<string, string>): Engine {
  const versionNumber = Number(settings.get('server_version_num'));
  const postgresVersion = settings.get('server_version')?.split(' ')[0] ?? '';
  // Forks rename the product but keep its settings, and each generation has its own PostgreSQL base.
  const generation =
    versionNumber < 120000 ? 'greenplum6' : versionNumber < 140000 ? 'greenplum7' : 'cloudberry';
  const family = settings.has('gp_contentid') ? generation : 'postgresql';
  const forkVersion = settings.get('gp_server_version')?.split(' ')[0] ?? `on PostgreSQL ${postgresVersion}`;
  return {
    family,
    versionNumber,
    version:
      family === 'postgresql'
        ? `PostgreSQL ${postgresVersion}`
        : `${family === 'cloudberry' ? 'Cloudberry' : 'Greenplum'} ${forkVersion}`,
    deadlockTimeoutMillis: millisOf(settings.get('deadlock_timeout')),
    globalDetectorPeriodMillis:
      settings.get('gp_enable_global_deadlock_detector') === 'on'
        ? millisOf(settings.get('gp_global_deadlock_detector_period') ?? '2min')
        : null,
  };
}

export function millisOf(shown: string | undefined): number | null {
  const units: Record<string, number> = { ms: 1, s: 1000, min: 60_000, h: 3_600_000, d: 86_400_000 };
  const [, amount, unit = ''] = /^(\d+)(\w+)$/.exec(shown ?? '') ?? [];
  return unit in units ? Number(amount) * units[unit]! : null;
}

function suits(settings: Map<string, string>, kind: string): boolean {
  const readOnly = settings.get('transaction_read_only') === 'on';
  // PostgreSQL 13 has no in_hot_standby; there a standby is read-only without having been asked to be.
  const standby = settings.has('in_hot_standby')
    ? settings.get('in_hot_standby') === 'on'
    : readOnly && settings.get('default_transaction_read_only') === 'off';
  return { 'read-write': !readOnly, 'read-only': readOnly, primary: !standby, standby }[kind] ?? true;
}
