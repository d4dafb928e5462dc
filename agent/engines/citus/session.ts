import type { Endpoint } from '../../connect/endpoint-schema.js';
import { openConnection, type ClientConnection } from '../postgresql/connect/open.js';
import type { Target } from '../postgresql/connect/target.js';
import { InputError } from '../../errors.js';
import type { Engine } from '../../observation/types.js';
import { readSettings, select, type Session } from '../postgresql/sql/session.js';
import type { NewConnection } from '../postgresql/family/driver.js';
import { postgresqlDialect, postgresqlEngine, recognisePostgresql } from '../postgresql/session.js';

/** Citus hides shards from `pg_class`, and their locks would have no names. */
const showingShards = (connection: ClientConnection): ClientConnection => ({
  ...connection,
  localSettings: 'set local citus.override_table_visibility = off;',
});

export async function recogniseCitus(opened: NewConnection): Promise<Session | undefined> {
  if (!(await opened.settings()).has('citus.version')) return undefined;
  const { settings } = await recognisePostgresql(opened);
  return citusSession(opened.connection, settings);
}

/** Behind a tunnel or a container's port, an address from the metadata may lead to some other server. */
export async function openNode(
  target: Target,
  endpoint: Endpoint,
  group: number,
  signal: AbortSignal,
): Promise<Session> {
  const connection = await openConnection(target, endpoint, '', signal);
  const settings = await readSettings(connection);
  try {
    const [[own]] = await select<[{ groupid: number }]>(
      connection,
      'select groupid from pg_dist_local_group',
    );
    if (own?.groupid !== group)
      throw new InputError(`the server at this address is not in node group ${group}`);
    return citusSession(connection, settings);
  } catch (error) {
    await connection.client.end();
    throw error;
  }
}

function citusSession(connection: ClientConnection, settings: Map<string, string>): Session {
  const engine = engineOf(settings);
  const base = postgresqlDialect(engine, settings);
  return {
    ...showingShards(connection),
    settings,
    engine,
    dialect: { ...base, openDatabase: (...where) => base.openDatabase(...where).then(showingShards) },
  };
}

function engineOf(settings: Map<string, string>): Engine {
  const base = postgresqlEngine(settings);
  // -1 turns the detector off.
  const factor = Number(settings.get('citus.distributed_deadlock_detection_factor'));
  return {
    ...base,
    family: 'citus',
    version: `Citus ${settings.get('citus.version')} on ${base.version}`,
    globalDetectorPeriodMillis: factor > 0 ? factor * (base.deadlockTimeoutMillis ?? 1000) : null,
  };
}
