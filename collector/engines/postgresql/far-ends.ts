import { distinct, groupBy } from '../../../agent/collections.js';
import { isLoopback } from '../../../agent/connect/endpoint.js';
import {
  isIdle,
  type Connection,
  type ForeignServer,
  type Instance,
} from '../../../agent/observation/types.js';
import { ageOf, applicationOf } from '../../graph/describe.js';
import { unknownTarget } from '../../graph/lasting.js';
import { isPooled, isProcess, sessionKey, type Node, type Pooled, type Process } from '../../graph/node.js';
import { inSameState, inSameStatement, type WaitGraph } from '../../graph/wait-graph.js';

/** Two servers are not read at the same instant. */
const LOOK_SPREAD_MILLIS = 1000;

const split = (end: string): { address: string; port: number } => ({
  address: end.slice(0, end.lastIndexOf(':')),
  port: parseInt(end.slice(end.lastIndexOf(':') + 1)),
});
const isOwnHost = (host: string): boolean => /^($|[/@])/.test(host) || isLoopback(host);
const isSameHost = (far: Instance, near: Instance): boolean =>
  far.host === near.host || (isOwnHost(far.host) && isOwnHost(near.host));

/** The backends that serve a pooler's clients, and the clients that queue for one. */
const pooledNodes = ({ processes, queuedClients }: WaitGraph): Pooled[] =>
  [...processes, ...queuedClients].filter(isPooled);
const byPooledClient = (graph: WaitGraph): Map<string | number | null, Pooled[]> =>
  groupBy(graph.derive(pooledNodes), ({ pooled }) => pooled.address ?? pooled.pid);

/** Over a Unix socket a pooler knows only its client's pid, so one with several such connections has no certain far end. */
function farEndThroughPooler(graph: WaitGraph, near: Process, connection: Connection): Node | undefined {
  const isUnix = connection.far.startsWith('/');
  const [found, rival] = (
    graph.derive(byPooledClient).get(isUnix ? near.backend.pid : connection.near) ?? []
  ).filter(({ pooled }) =>
    isUnix
      ? connection.far.endsWith(`.s.PGSQL.${pooled.pooler.port}`) && isSameHost(pooled.pooler, near.instance)
      : mayBeAt(pooled.pooler, near.instance, connection),
  );
  return rival ? undefined : found;
}

/** It was at the same work, or in the same queue, in the look before. */
export const hasStayed = (far: Node): boolean => (far.backend ? inSameStatement(far) : far.pooled!.hasLasted);

/** The watched backend at the other end of a socket, or its place in a pooler's queue. */
export function farEndOf(graph: WaitGraph, near: Process, connection: Connection): Node | undefined {
  const pooled = farEndThroughPooler(graph, near, connection);
  if (pooled) return pooled;
  const far = connection.peer ? graph.localProcess(near.instance, connection.peer.pid) : undefined;
  const [found, rival] = far
    ? [far]
    : graph
        .withClient(connection.near)
        .filter(({ instance }) => mayBeAt(instance, near.instance, connection));
  const isOwnExecutor = found && sessionKey(near) !== '' && sessionKey(found) === sessionKey(near);
  return rival || isOwnExecutor ? undefined : found;
}

/** One local port can lead to several servers, and every host has the same loopback addresses. */
function mayBeAt(far: Instance, near: Instance, connection: Connection): boolean {
  const { address, port } = split(connection.far);
  if (port !== far.port && port !== split(far.server).port) return false;
  if (!isLoopback(address)) return true;
  return far.postmaster ? far.postmaster.machine === near.postmaster?.machine : isSameHost(far, near);
}

export function unattached(graph: WaitGraph, near: Node, address: string, process?: string): Node {
  const label = `the far end at ${address}${process ? ` (${process})` : ''}`;
  const named = graph.now.instances.find(({ server }) => server === address);
  const unknown = (state: string, advice: string): Node => unknownTarget(graph, near, label, state, advice);
  if (named?.failure) return unknown('cannot be seen', `Check that ${address} is running and can be reached`);
  if (named?.pooler)
    return unknown(
      'is a pooler, with no attached session for it',
      "Add the pool's server to waitgraph's command line, to see what it does",
    );
  if (named)
    return unknown(
      'matches no session there',
      'Check the network between the two: the session may have ended unnoticed, or an address is translated',
    );
  return unknown(
    'is not attached',
    `Add the server at ${address} to waitgraph's command line, to see what it does. If that is a PgBouncer, add its admin database and its server. Address translation on the way hides it even then`,
  );
}

/** With SQL alone: every session that may be the far end, and an unknown node for each place where one may be unseen. */
export function guessFarEnds(graph: WaitGraph, near: Process): Node[] {
  return distinct(
    near.backend.foreignServers!.flatMap((server) => {
      const { address } = server;
      const instances = graph.now.instances.filter(
        (instance) => instance.source === 'sql' && (!address || isAt(instance, near.instance, address)),
      );
      const sessions = instances.flatMap((instance) =>
        (instance.pooler
          ? graph.derive(pooledNodes).filter(({ pooled }) => pooled.pooler === instance)
          : graph.processesOf(instance)
        ).filter((far) => mayServe(far, near, server, instance)),
      );
      const isSeen = address && instances.length > 0 && (server.application ?? server.query) !== undefined;
      if (isSeen) return sessions;
      if (address && instances.length === 0)
        return [...sessions, unattached(graph, near, `${address.host || 'localhost'}:${address.port}`)];
      const label = `the far end of ${near.label}'s connection`;
      const advice =
        "Run waitgraph on the server's host, as root or as the server's user, where it can match the two ends of a socket";
      return [...sessions, unknownTarget(graph, near, label, 'cannot be told with SQL alone', advice)];
    }),
  );
}

function isAt(far: Instance, near: Instance, { host, port }: NonNullable<ForeignServer['address']>): boolean {
  if (isOwnHost(host) && port === near.port) return far === near;
  if (split(far.server).port !== port) return false;
  if (!isOwnHost(host)) return far.host === host;
  return far.port === port && isSameHost(far, near);
}

/** A far end bears the connection's mark, and began its work no earlier than the near end did. */
function mayServe(
  far: Node,
  near: Process,
  { database, application, query }: ForeignServer,
  at: Instance,
): boolean {
  const { backend, pooled } = far;
  const named = at.pooler ? pooled?.database : backend?.database;
  if (far === near || far.owner || (database !== undefined && named !== database)) return false;
  const slack = far.instance === near.instance ? 0 : LOOK_SPREAD_MILLIS;
  const isYounger =
    (ageOf(far, backend ? backend.queryStartedAt : pooled?.queuedSince) ?? 0) <=
    (ageOf(near, near.backend.queryStartedAt) ?? 0) + slack;
  // What follows a % is filled in for each connection.
  const hasName = (applicationOf(far) ?? '').startsWith(application?.split('%')[0] ?? '');
  // A pooler does not show what a queued client has sent, and dblink gives itself no name.
  if (!isProcess(far)) return isYounger && (application === undefined ? !pooled?.application : hasName);
  // One that has rested through both looks is not being waited for.
  if (isIdle(far.backend) && inSameStatement(far) && inSameState(far)) return false;
  if (application === undefined) return isYounger && query !== undefined && far.backend.query === query;
  return isYounger && hasName;
}
