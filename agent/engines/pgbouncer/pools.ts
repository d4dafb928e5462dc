import { groupBy, largest } from '../../collections.js';
import type { Pool, PoolClient, Pooler, PoolServer } from '../../observation/types.js';
import type { ConsoleFacts, SocketRow } from './console.js';
import { sizesOf } from './sizes.js';

const CONSOLE = 'pgbouncer';
/** PgBouncer reads its clock once for each round of its event loop. */
const CLOCK_LAG_MILLIS = 20;

const isUnix = ({ addr }: SocketRow): boolean => addr === 'unix';
/** The memory at `ptr` is used again for later connections. */
const idOf = ({ ptr, port, connect_time }: SocketRow): string =>
  `${ptr.slice(-8)}-${port}-${connect_time.slice(11, 19).replaceAll(':', '')}`;
/** Only differences between these mean anything, since the zone is left out. */
const wallClock = (time: string): number => Date.parse(`${time.slice(0, 19).replace(' ', 'T')}Z`) || 0;

const clientOf = (row: SocketRow): PoolClient => ({
  id: idOf(row),
  address: isUnix(row) ? null : `${row.addr}:${row.port}`,
  user: row.user,
  application: row.application_name || null,
  ...(isUnix(row) && row.remote_pid > 0 && { pid: row.remote_pid }),
});

/** Turns the console's lists into pools. A time is worked out once and then kept, so that it tells one wait from the next. */
export class PoolReader {
  private waits = new Map<string, { since: number; millis: number }>();
  private servers = new Map<string, PoolServer>();
  private answeredAt = 0;

  next(facts: ConsoleFacts): Pooler {
    const { settings, answeredAt } = facts;
    const databases = new Map(facts.databases.map((row) => [row.name, row]));
    const users = new Map(facts.users.map((row) => [row.name, row]));
    const keyOf = ({ database, user }: Pick<SocketRow, 'database' | 'user'>): string =>
      `${database}\0${databases.get(database)?.force_user || user}`;
    // The newest request on the console is our own, of a moment ago.
    const now = largest(
      facts.clients.filter((row) => row.database === CONSOLE).map((row) => wallClock(row.request_time)),
    );
    const ageOf = (time: string): number => Math.max(0, now - wallClock(time));
    const queues = groupBy(this.queued(facts, ageOf), ({ row }) => keyOf(row));
    const servers = groupBy(this.opened(facts, ageOf), ({ row }) => keyOf(row));
    this.answeredAt = answeredAt;

    const pools = facts.pools.flatMap((row): Pool | [] => {
      const [database, user, key] = [databases.get(row.database), users.get(row.user), keyOf(row)];
      if (!database || !(queues.has(key) || servers.has(key))) return [];
      return {
        database: row.database,
        user: row.user,
        mode: row.pool_mode,
        target: { host: database.host ?? '', port: database.port, database: database.database },
        paused: database.paused > 0 || settings.get('paused') === 'yes',
        ...sizesOf(database, user, servers.get(key)?.length ?? 0),
        databaseLimit: database.max_connections,
        userLimit: user?.max_user_connections ?? (Number(settings.get('max_user_connections')) || null),
        servers: (servers.get(key) ?? []).map(({ server }) => server),
        queue: (queues.get(key) ?? []).map(({ client }) => client),
      };
    });
    return {
      pools,
      waitTimeoutMillis: Number(settings.get('query_wait_timeout')) * 1000 || null,
      paused: settings.has('paused') ? settings.get('paused') === 'yes' : null,
    };
  }

  private queued(
    { clients, askedAt, answeredAt }: ConsoleFacts,
    ageOf: (time: string) => number,
  ): { row: SocketRow; client: Pool['queue'][number] }[] {
    const earlier = this.waits;
    this.waits = new Map();
    const leastGrowth = askedAt - this.answeredAt - CLOCK_LAG_MILLIS;
    return clients
      .filter(({ state }) => state === 'waiting' || state === 'waiting_login')
      .map((row) => {
        const client = clientOf(row);
        const key = `${client.id} ${row.request_time}`;
        const [known, millis] = [earlier.get(key), row.wait * 1000 + row.wait_us / 1000];
        // A client that waits to log in shows no wait, only the second in which it asked.
        const since =
          known && (millis === 0 ? known.millis === 0 : millis >= known.millis + leastGrowth)
            ? known.since
            : Math.round(answeredAt - (millis || Math.max(0, ageOf(row.request_time) - 1000)));
        this.waits.set(key, { since, millis });
        return { row, client: { ...client, since } };
      });
  }

  private opened(
    { servers, clients, answeredAt }: ConsoleFacts,
    ageOf: (time: string) => number,
  ): { row: SocketRow; server: PoolServer }[] {
    const earlier = this.servers;
    this.servers = new Map();
    const served = new Map(clients.filter(({ link }) => link).map((row) => [row.link, row]));
    return servers
      .filter(({ state }) => state !== 'active_cancel')
      .map((row) => {
        const id = `${idOf(row)}-${row.remote_pid}`;
        const [known, clientRow] = [earlier.get(id), served.get(row.ptr)];
        const client = clientRow?.ptr === row.link ? clientOf(clientRow) : undefined;
        const isHandedOver = known ? known.client?.id !== client?.id : this.answeredAt > 0;
        const servesSince = isHandedOver ? answeredAt : known?.servesSince;
        const server: PoolServer = {
          id,
          pid: row.state === 'new' ? null : row.remote_pid,
          address: isUnix(row) ? null : `${row.local_addr}:${row.local_port}`,
          openedAt: known?.openedAt ?? answeredAt - ageOf(row.connect_time),
          ...(client && { client, ...(servesSince && { servesSince }) }),
        };
        this.servers.set(id, server);
        return { row, server };
      });
  }
}
