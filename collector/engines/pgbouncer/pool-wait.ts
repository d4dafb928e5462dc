import { ageOf } from '../../graph/describe.js';
import type { Node, Wait } from '../../graph/node.js';
import { CONTENDED_MILLIS, FIRM_MILLIS } from '../../graph/queues.js';
import { inSameState, inSameTransaction, type WaitGraph } from '../../graph/wait-graph.js';
import { commitsByItself } from '../postgresql/statements.js';
import type { WaitRule } from '../wait-rule.js';
import { limitOf, type Limit } from './limits.js';
import { POOL_QUEUE, raiseLimit, timeoutHint } from './pool-advice.js';
import { clientLabel, poolName, poolsIn, type PoolState, type Slot } from './pools.js';

/** A queued client waits for any one of the server connections that fill its pool. */
function addPoolWaits(graph: WaitGraph): void {
  for (const state of graph.derive(poolsIn)) {
    const { instance, pool, queue } = state;
    if (queue.length === 0 || !graph.earlier(instance)) continue;
    const limit = pool.paused ? undefined : limitOf(graph, state);
    const { target, standsStill } = obstacleOf(graph, state, limit);
    const wait = {
      kind: 'pool',
      needs: 'all',
      on: [target],
      evidence: limit?.isInferred ? 'inferred' : 'observed',
      what: `a server connection of ${poolName(pool)}`,
      object: poolName(pool),
      ...(limit && { limit: { setting: limit.setting, size: limit.slots.length } }),
      timing: 'exact',
    } satisfies Partial<Wait>;
    for (const client of queue) {
      const { queuedSince, hasLasted } = client.pooled;
      client.wait = {
        ...wait,
        waitedMillis: ageOf(client, queuedSince),
        signature: `${queuedSince}`,
        ...(!(standsStill && hasLasted) && { passing: true }),
      };
    }
  }
}

function obstacleOf(
  graph: WaitGraph,
  state: PoolState,
  limit: Limit | undefined,
): { target: Node; standsStill: boolean } {
  const { instance, pool, queue } = state;
  const name = poolName(pool);
  if (pool.paused) return { target: pausedPool(graph, state), standsStill: true };
  const slots = (limit ?? state).slots.filter(({ server }) => server.pid !== null);
  // Clients are served in order, so whoever has left and come back has passed all who were queued.
  const nobodyPassed = queue.some(({ pooled }) => pooled.hasLasted);
  const isHeld = slots.every((slot) => slot.keptClient && (nobodyPassed || keptTurn(slot)));
  const oldestMillis = ageOf(queue[0]!, queue[0]!.pooled.queuedSince)!;
  const hasJustTurned = (slot: Slot): boolean => {
    const millis = turnOf(instance.clock, slot);
    return !isHeldUp(slot) && millis < FIRM_MILLIS && millis + CONTENDED_MILLIS / 2 <= oldestMillis;
  };
  // Sessions that time out behind a lock turn the pool over, but it is that lock's holder who is in the way.
  const isMoving = isHeld ? slots.some(hasJustTurned) : !slots.every(isHeldUp);
  const isOpening = !limit || slots.length < limit.slots.length;
  if (isMoving || (isOpening && !nobodyPassed)) {
    const target = graph.thing(instance, 'unknown', `moving/${name}`, {
      label: name,
      explanation: { state: 'keeps turning over', advice: 'Wait: no one session is holding it up' },
      passingHolders: slots.flatMap(({ backend }) => backend ?? []),
    });
    return { target, standsStill: false };
  }
  // While no limit is reached, the pool's own sessions are not to blame.
  if (isOpening) return { target: unconnectedPool(graph, state), standsStill: true };
  const hasReserve = limit.setting === 'pool_size' && slots.length < pool.size + pool.reserve;
  const target = graph.group(instance, name, `the server connections of ${name}`, 'any', () =>
    slots.toSorted((a, b) => restOf(b) - restOf(a)).map((slot) => holderOf(graph, state, slot)),
  );
  target.wait!.evidence = limit.isInferred ? 'inferred' : 'observed';
  return { target, standsStill: isHeld && !hasReserve };
}

const isHeldUp = ({ backend }: Slot): boolean =>
  Boolean(backend?.wait) || backend?.backend.waitEvent?.type === 'Lock';

const keptTurn = ({ pool, backend: node }: Slot): boolean =>
  pool.mode === 'session' ||
  (node !== undefined &&
    inSameTransaction(node) &&
    (node.backend.transactionStartedAt !== null || inSameState(node)));

/** For how long, at most, its present client has had it. */
function turnOf(clock: number, { pool, server, backend: node }: Slot): number {
  const transaction = node && pool.mode !== 'session' ? ageOf(node, node.backend.transactionStartedAt) : null;
  return transaction ?? clock - (server.servesSince ?? -Infinity);
}

/** Whoever has done nothing for longest is the first to be ended. */
const restOf = ({ backend: node }: Slot): number =>
  node?.activity?.startsWith('idle') ? (ageOf(node, node.backend.stateChangedAt) ?? 0) : -1;

function holderOf(graph: WaitGraph, { instance }: PoolState, { pool, server, backend }: Slot): Node {
  if (backend) {
    if (pool.mode === 'session' || (pool.mode === 'transaction' && !commitsByItself(backend)))
      backend.ignoresCancel ??= 'a cancel would leave it its place in the pool';
    return backend;
  }
  const { application } = server.client!;
  return graph.thing(instance, 'unknown', server.id, {
    label: `${clientLabel(server.client!)}${application ? ` (${application})` : ''}`,
    explanation: {
      state: `has backend ${server.pid} on a server that is not attached`,
      advice: `Add the server at ${addressOf(pool)} to waitgraph's command line, to see what the pool's sessions do`,
    },
  });
}

const addressOf = ({ target }: PoolState['pool']): string => `${target.host || 'localhost'}:${target.port}`;

function pausedPool(graph: WaitGraph, { instance, pool }: PoolState): Node {
  const name = /^[a-z_]\w*$/i.test(pool.database)
    ? pool.database
    : `"${pool.database.replaceAll('"', '""')}"`;
  const isWhole = instance.pooler!.paused;
  const label = isWhole ? 'PgBouncer' : `database ${pool.database} of PgBouncer`;
  return graph.thing(instance, 'unknown', `paused/${label}`, {
    label,
    explanation: {
      state: 'is paused',
      advice:
        'If the work that it was paused for is over, resume it as one of its admin_users, which sends the queued clients on to the server',
      command: { database: 'pgbouncer', text: isWhole ? 'RESUME;' : `RESUME ${name};` },
    },
  });
}

function unconnectedPool(graph: WaitGraph, { instance, pool }: PoolState): Node {
  const hidden = [
    instance.pooler!.paused === null && 'a PAUSE of all databases, which RESUME ends',
    pool.userLimit === null && "the user's own max_user_connections",
  ].filter(Boolean);
  const rest = hidden.length > 0 ? `. This release would not show ${hidden.join(', or ')}` : '';
  return graph.thing(instance, 'unknown', `unconnected/${poolName(pool)}`, {
    label: poolName(pool),
    explanation: {
      state: `gets no new connection to ${addressOf(pool)}`,
      advice: `Check that the server at ${addressOf(pool)} is running, can be reached and takes this login; PgBouncer's log says which, and it tries again after server_login_retry${rest}`,
    },
  });
}

export const POOL: WaitRule = {
  find: { onward: addPoolWaits },
  endsOn: 'commit',
  seenBy: [],
  through: 'a pooler',
  preventDeadlock: () => [
    {
      text: 'To avoid it, point dblink and foreign servers at the server itself, or at a pool that their callers do not use',
    },
  ],
  queue: POOL_QUEUE,
  hint: timeoutHint,
  moreRoom: raiseLimit,
};
