import { originOf } from '../../../agent/engines/citus/origin.js';
import { isIdle, isStopped, type Backend, type Instance } from '../../../agent/observation/types.js';
import { locksOf, wantedLock } from '../../graph/claims.js';
import { ageOf, fullLabel } from '../../graph/describe.js';
import { unknownTarget } from '../../graph/lasting.js';
import {
  hasWait,
  isClientSession,
  isFrozen,
  isWaiter,
  statementWait,
  type Process,
  type Waiting,
} from '../../graph/node.js';
import { isLockWaiter } from '../../graph/queues.js';
import { inSameStatement, type WaitGraph } from '../../graph/wait-graph.js';
import { isAtRest, waitAtRest } from '../distributed/at-rest.js';
import { eventsNamed } from '../events.js';
import { copies, endsBlock } from '../postgresql/statements.js';
import type { WaitRule } from '../wait-rule.js';
import { connectionsOf, nodeById, nodeName, nodesWith } from './sessions.js';

const WORKER_EVENT = { type: 'IPC', name: 'CitusWorker' };
/** A connection that was at work this recently may have answered between our reads of two nodes. */
const JUST_ANSWERED_MILLIS = 1000;

const owesAnswer = ({ backend }: Process): boolean =>
  isStopped(backend.process) || (backend.state === 'active' && backend.waitEvent?.name !== 'ClientRead');

const hasJustAnswered = (connection: Process): boolean =>
  (ageOf(connection, connection.backend.stateChangedAt) ?? Infinity) < JUST_ANSWERED_MILLIS;

function mayHaveUnseenConnections(graph: WaitGraph, { instance, backend }: Process): boolean {
  if (instance.member?.unwatchedDatabases.includes(backend.database!) ?? true) return true;
  return nodesWith(graph, instance).some(({ source }) => source !== 'sql');
}

function awaitsWorkers(graph: WaitGraph, session: Process): boolean {
  const { state, waitEvent } = session.backend;
  if (state !== 'active' || !isClientSession(session) || session.owner) return false;
  const connections = connectionsOf(graph, session);
  if (waitEvent?.type === 'Extension') return connections.some(owesAnswer);
  if (waitEvent?.name !== 'ClientRead') return false;
  if (connections.some(owesAnswer)) return true;
  if (copies(session)) return false;
  return (
    connections.some(hasJustAnswered) ||
    (connections.length > 0 && endsBlock(session)) ||
    mayHaveUnseenConnections(graph, session)
  );
}

/**
 * A backend that waits for other nodes reports `ClientRead` or `Extension`, though its client is innocent. It gets an
 * event of its own here, so that no rule, notice or account takes it for a slow client.
 */
export function markWorkerWaits(graph: WaitGraph, instances: Instance[]): void {
  const marked = (backend: Backend): Backend => ({ ...backend, waitEvent: WORKER_EVENT });
  for (const node of instances.flatMap((instance) => graph.processesOf(instance))) {
    if (!awaitsWorkers(graph, node)) continue;
    if (node.earlier?.waitEvent?.name === node.backend.waitEvent!.name) node.earlier = marked(node.earlier);
    node.backend = marked(node.backend);
    node.event = 'worker';
  }
}

/** A statement cannot end before all its connections have answered. While they merely work, so does the session. */
function addWorkerWait(graph: WaitGraph, session: Process): void {
  if (session.wait || isFrozen(session) || isIdle(session.backend)) return;
  const connections = connectionsOf(graph, session);
  const isCommitting = session.event === 'worker' && inSameStatement(session) && endsBlock(session);
  const on = connections.filter((connection) => {
    if (isFrozen(connection)) return session.event === 'worker';
    return isWaiter(connection) || (isCommitting && owesAnswer(connection) && inSameStatement(connection));
  });
  if (on.length === 0) {
    if (isCommitting && connections.every((one) => isAtRest(graph, one))) addSilentWorkers(graph, session);
    return;
  }
  const waits = on.flatMap(({ wait }) => wait ?? []);
  const isSteady = inSameStatement(session) && on.some(({ wait }) => !wait?.passing);
  const [longest] = waits.sort((a, b) => (b.waitedMillis ?? 0) - (a.waitedMillis ?? 0));
  session.wait = statementWait(session, {
    kind: 'worker',
    delegated: 'to workers',
    on,
    what: on.length > 1 ? `${on.length} of its connections to other nodes` : nodeName(on[0]!.instance),
    // A stopped connection that looks idle may not have been asked anything.
    evidence: on.every(({ backend }) => isIdle(backend)) ? 'inferred' : 'observed',
    ...(longest && {
      waitedMillis: longest.waitedMillis,
      timing: longest.timing,
      signature: longest.signature,
    }),
    ...(!isSteady && { passing: true }),
  });
}

/** With SQL alone, a connection that has not taken up its part of a commit only looks idle. */
function addSilentWorkers(graph: WaitGraph, session: Process): void {
  if (mayHaveUnseenConnections(graph, session)) return;
  const connections = connectionsOf(graph, session);
  const unprepared = connections.filter(({ backend }) => backend.hasTransactionId);
  const uncommitted = connections.filter(({ backend }) => backend.query?.startsWith('PREPARE TRANSACTION'));
  const on = (unprepared.length > 0 ? unprepared : uncommitted).map((connection) => {
    const advice = `Check pid ${connection.backend.pid} on ${nodeName(connection.instance)}, and the network to that node`;
    return unknownTarget(graph, connection, fullLabel(connection), 'does not answer the commit', advice);
  });
  const what = 'other nodes to commit';
  if (on.length > 0)
    session.wait = statementWait(session, { kind: 'worker', on, what, evidence: 'inferred' });
}

/** It is not the root: the session that it works for may be waiting for something else. */
function addUnseenOrigin(graph: WaitGraph, connection: Process): void {
  const origin = originOf(connection.backend);
  if (!origin || connection.owner || connection.wait || !isIdle(connection.backend)) return;
  const instance = nodeById(graph, connection.instance, origin.node);
  if (instance?.source === 'sql') return;
  const where = instance ? nodeName(instance) : 'a node that is not listed';
  const advice = `Let waitgraph reach that node. If it is down for good, terminate ${connection.label}`;
  const session = unknownTarget(graph, connection, `pid ${origin.pid} on ${where}`, 'cannot be seen', advice);
  connection.wait = waitAtRest(connection, 'worker', session);
}

/** A lock is named by its distributed table. A wait for a row's writer has the shard in its tuple lock. */
function addShard(waiter: Waiting): void {
  const shard = wantedLock(waiter)?.shard ?? locksOf(waiter).find(({ type }) => type === 'tuple')?.shard;
  if (shard) waiter.wait.detail ??= `in shard ${shard}`;
}

function addWorkerWaits(graph: WaitGraph): void {
  for (const instance of graph.now.instances.filter(({ member }) => member))
    for (const node of graph.processesOf(instance)) {
      if (hasWait(node) && isLockWaiter(node)) addShard(node);
      if (node.contended) addUnseenOrigin(graph, node);
      if (node.session && !node.owner) addWorkerWait(graph, node);
    }
}

export const WORKER: WaitRule = {
  events: eventsNamed(WORKER_EVENT.name),
  // By then the connections have their own waits, of every kind.
  find: { last: addWorkerWaits },
  endsOn: 'progress',
  seenBy: ['global detector'],
};
