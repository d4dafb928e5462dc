import type { Session } from '../postgresql/sql/session.js';
import type { NewConnection } from '../postgresql/family/driver.js';

/** A row of SHOW CLIENTS or SHOW SERVERS. Its times are in whole seconds, in PgBouncer's own time zone. */
export interface SocketRow {
  user: string;
  database: string;
  state: string;
  addr: string;
  port: number;
  local_addr: string;
  local_port: number;
  connect_time: string;
  request_time: string;
  wait: number;
  wait_us: number;
  ptr: string;
  link: string | null;
  remote_pid: number;
  application_name?: string | null;
}

export interface DatabaseRow {
  name: string;
  host: string | null;
  port: number;
  database: string;
  force_user: string | null;
  pool_size: number;
  /** The later name of `reserve_pool`. */
  reserve_pool_size?: number;
  reserve_pool?: number;
  max_connections: number;
  paused: number;
}

/** 1.18 shows none of a user's own limits. A size is blank where the user has none. */
export interface UserRow {
  name: string;
  pool_size?: string | null;
  reserve_pool_size?: string | null;
  max_user_connections?: number;
  /** The sizes that may be only those of the row before. */
  repeats?: { pool_size: boolean; reserve_pool_size: boolean };
}

export interface ConsoleFacts {
  /** The values of SHOW CONFIG and SHOW STATE. */
  settings: Map<string, string>;
  databases: DatabaseRow[];
  users: UserRow[];
  pools: { database: string; user: string; pool_mode: string }[];
  servers: SocketRow[];
  clients: SocketRow[];
  /** The clients were listed between these two times. */
  askedAt: number;
  answeredAt: number;
}

const FIRST_WITH_STATE = 11900;
const FIRST_WITH_TRUE_USER_SIZES = 12600;

/** From 1.23 to 1.25, SHOW USERS gives a user who has no size that of the last user before it who has one. */
const markRepeats = (users: UserRow[]): UserRow[] =>
  users.map((row, index) => ({
    ...row,
    repeats: {
      pool_size: row.pool_size === users[index - 1]?.pool_size,
      reserve_pool_size: row.reserve_pool_size === users[index - 1]?.reserve_pool_size,
    },
  }));

/** Only the console announces such a version. Any other database of a PgBouncer announces its server's. */
export function recogniseConsole({ connection }: NewConnection): Promise<Session | undefined> {
  const [, version, major, minor] =
    /^((\d+)\.(\d+).*)\/bouncer$/.exec(connection.announced.get('server_version') ?? '') ?? [];
  if (!version) return Promise.resolve(undefined);
  return Promise.resolve({
    ...connection,
    settings: new Map(),
    engine: {
      family: 'pgbouncer',
      version: `PgBouncer ${version}`,
      versionNumber: Number(major) * 10000 + Number(minor) * 100,
      deadlockTimeoutMillis: null,
      globalDetectorPeriodMillis: null,
    },
  });
}

/** The console takes one command at a time, so the lists are not of one instant. */
export async function readConsole({ client, engine }: Session): Promise<ConsoleFacts> {
  const show = async <Row>(what: string): Promise<Row[]> =>
    (await client.query(`show ${what}`)).rows as Row[];
  const servers = await show<SocketRow>('servers');
  const askedAt = Date.now();
  const clients = await show<SocketRow>('clients');
  const answeredAt = Date.now();
  const settings: { key: string; value: string }[] = [];
  for (const list of engine.versionNumber >= FIRST_WITH_STATE ? ['config', 'state'] : ['config'])
    settings.push(...(await show<(typeof settings)[number]>(list)));
  const pools = await show<ConsoleFacts['pools'][number]>('pools');
  const databases = await show<DatabaseRow>('databases');
  const users = await show<UserRow>('users');
  return {
    settings: new Map(settings.map(({ key, value }) => [key, value])),
    pools,
    databases,
    users: engine.versionNumber < FIRST_WITH_TRUE_USER_SIZES ? markRepeats(users) : users,
    servers,
    clients,
    askedAt,
    answeredAt,
  };
}
