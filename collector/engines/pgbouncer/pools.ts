import { remember } from '../../../agent/collections.js';
import type { Instance, Pool, PoolClient, PoolServer } from '../../../agent/observation/types.js';
import { ageOf } from '../../graph/describe.js';
import { isPooled, type Pooled, type PooledClient, type Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';

/** The console gives times in whole seconds, and two servers are not read at one instant. */
const SAME_AGE_MILLIS = 3000;

/** One server connection of a pool. */
export interface Slot {
  server: PoolServer;
  pool: Pool;
  /** Absent if its server is not watched. */
  backend: Process | undefined;
  /** It served one client in both looks. */
  keptClient: boolean;
}

export interface PoolState {
  instance: Instance;
  pool: Pool;
  slots: Slot[];
  /** The oldest first. */
  queue: Pooled[];
}

export const poolName = ({ database, user }: Pool): string => `pool ${user}@${database}`;

export const clientLabel = ({ address, pid }: PoolClient): string =>
  `client ${address ?? (pid ? `process ${pid}` : 'on a Unix socket')}`;

/** The pools of every watched PgBouncer, with their backends and their queued clients as nodes. */
export const poolsIn = (graph: WaitGraph): PoolState[] =>
  graph.now.instances.flatMap((instance) => {
    const earlier = graph.earlier(instance)?.pooler?.pools ?? [];
    const served = new Map(
      earlier.flatMap(({ servers }) => servers.map(({ id, client }) => [id, client?.id])),
    );
    const queuedSince = new Map(earlier.flatMap(({ queue }) => queue.map(({ id, since }) => [id, since])));
    return (instance.pooler?.pools ?? []).map((pool) => ({
      instance,
      pool,
      slots: pool.servers.map((server) => ({
        server,
        pool,
        backend: backendOf(graph, instance, pool, server),
        keptClient: server.client !== undefined && served.get(server.id) === server.client.id,
      })),
      queue: pool.queue
        .toSorted((a, b) => a.since - b.since)
        .map((client) =>
          graph.thing(instance, 'client', client.id, {
            label: clientLabel(client),
            pooled: {
              ...pooledClient(instance, pool, client),
              queuedSince: client.since,
              hasLasted: queuedSince.get(client.id) === client.since,
            },
          }),
        )
        .filter(isPooled),
    }));
  });

const pooledClient = (pooler: Instance, pool: Pool, client: PoolClient): PooledClient => ({
  address: client.address,
  pid: client.pid ?? null,
  user: client.user,
  application: client.application,
  database: pool.database,
  pool: poolName(pool),
  pooler,
  hasLasted: true,
});

/** A pid alone may be any server's. A Unix socket or address translation hides the address, and then all else must agree. */
function backendOf(graph: WaitGraph, pooler: Instance, pool: Pool, server: PoolServer): Process | undefined {
  const namesakes = graph.now.instances.flatMap((instance) => graph.process(instance, server.pid ?? 0) ?? []);
  const isSame = (node: Process): boolean => {
    const { database, user, startedAt } = node.backend;
    const age = ageOf(node, startedAt);
    return (
      database === pool.target.database &&
      user === pool.user &&
      (age === null
        ? node.instance.port === pool.target.port
        : Math.abs(age - (pooler.clock - server.openedAt)) < SAME_AGE_MILLIS)
    );
  };
  const exact = namesakes.filter(({ backend }) => server.address && backend.client === server.address);
  const [found, rival] = exact.length > 0 ? exact : namesakes.filter(isSame);
  return rival ? undefined : found;
}

/** A backend that has changed clients between the looks may have done so again since it was read, and is given none. */
export function joinClients(graph: WaitGraph): void {
  for (const { instance, pool, slots, queue } of graph.derive(poolsIn)) {
    for (const client of queue) graph.queuedClients.push(client);
    for (const { server, backend, keptClient } of slots)
      if (backend && keptClient && server.client)
        backend.pooled = pooledClient(instance, pool, server.client);
  }
}

/** The server connections that count against each database's limit, and each user's. */
export function slotsByLimit(graph: WaitGraph): (state: PoolState, by: 'database' | 'user') => Slot[] {
  const keyOf = ({ instance, pool }: PoolState, by: 'database' | 'user'): string =>
    `${instance.server} ${by} ${pool[by]}`;
  const slots = new Map<string, Slot[]>();
  for (const state of graph.derive(poolsIn))
    for (const by of ['database', 'user'] as const)
      remember(slots, keyOf(state, by), () => []).push(...state.slots);
  return (state, by) => slots.get(keyOf(state, by))!;
}
