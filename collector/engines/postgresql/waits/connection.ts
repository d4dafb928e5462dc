import { distinct } from '../../../../agent/collections.js';
import { isIdle, type Connection } from '../../../../agent/observation/types.js';
import { processLabel } from '../../../graph/describe.js';
import { neverWoke, oneOf, sleepWait } from '../../../graph/lasting.js';
import {
  isFrozen,
  isQueuedClient,
  statementWait,
  type Node,
  type Process,
  type Wait,
} from '../../../graph/node.js';
import { hasSameWaitEvent, type WaitGraph } from '../../../graph/wait-graph.js';
import { postgresRulesOf } from '../../engines.js';
import { EventTable } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';
import { farEndOf, guessFarEnds, hasStayed, unattached } from '../far-ends.js';
import { boundOnCycle } from '../prevention/settings.js';

const STRAY_WAKES = 3;

/** dblink, postgres_fdw, replication and subscription connections. */
function addConnectionWaits(graph: WaitGraph): void {
  const hasConnection = ({ backend }: Process): unknown =>
    backend.foreignServers ?? backend.process?.connections?.length;
  for (const node of graph.processes.filter(hasConnection)) {
    const { process, state } = node.backend;
    if (node.wait || isFrozen(node) || !hasSameWaitEvent(node)) continue;
    // An extension's own background worker waits on its sockets for work.
    if (state !== 'active' && !node.contended && node.backend.waitEvent?.type !== 'Client') continue;
    if (process?.connections) addSocketWait(graph, node, process.connections);
    else addGuessedWait(graph, node);
  }
}

function addSocketWait(graph: WaitGraph, node: Process, connections: Connection[]): void {
  const slept = neverWoke(node);
  const before = new Set(node.earlier?.process?.connections?.map(({ near }) => near));
  const awaited = connections.filter(({ awaited }) => awaited !== 'no');
  const on = distinct(
    awaited.map((connection) => {
      const far = farEndOf(graph, node, connection);
      // A timer may wake it for nothing. It still waits if the far end is at the same statement.
      const isBusy = far && !(far.backend && isIdle(far.backend)) && before.has(connection.near);
      if (far) return hasStayed(far) && (slept || isBusy) ? far : undefined;
      // An engine's own connections between its instances are for other rules.
      const stillWaits = slept || (before.has(connection.near) && wokeForNothing(node));
      if (!stillWaits || !postgresRulesOf(node.instance)?.reportsAllWaits(node)) return undefined;
      return unattached(graph, node, connection.far, connection.peer && processLabel(connection.peer));
    }),
  );
  // It wakes for any of its sockets, so one that moves is enough.
  if (on.length === 0 || on.includes(undefined)) return;
  const known = on as Node[];
  const isCertain = awaited.every(({ awaited }) => awaited === 'yes');
  setWait(node, isCertain ? { on: known, needs: known.length > 1 ? 'any' : 'all' } : oneOf(known));
}

/** A timer or a reload of the settings wakes a backend once. That must not make it the root of those behind it. */
function wokeForNothing({ backend, earlier, contended }: Process): boolean {
  if (!contended || !backend.process || !earlier?.process) return false;
  return backend.process.sleeps - earlier.process.sleeps <= STRAY_WAKES;
}

function addGuessedWait(graph: WaitGraph, node: Process): void {
  const candidates = guessFarEnds(graph, node);
  const sessions = candidates.filter(({ backend, pooled }) => backend ?? pooled);
  // With no session in sight, a long foreign scan looks just like a hang, so it counts only if others wait behind it.
  const holdsUpOthers = candidates.length > 0 && node.contended && node.backend.waitEvent;
  if (sessions.length > 0 ? sessions.every(hasStayed) : holdsUpOthers) setWait(node, oneOf(candidates));
}

function setWait(node: Process, targets: Pick<Wait, 'on' | 'needs'>): void {
  const [far] = targets.on as [Node];
  const where = far.instance === node.instance ? '' : ` on ${far.instance.server}`;
  const what =
    targets.on.length > 1
      ? 'an answer over one of its connections'
      : isQueuedClient(far)
        ? `its connection to the pooler${where}, as ${far.label}`
        : `an answer from ${far.label}${where}`;
  const wait = { kind: 'connection', delegated: 'to a far end', what, ...targets } as const;
  if (targets.on.length === 1 && isQueuedClient(far)) far.caller = node;
  if (targets.on.length > 1 || !far.backend) {
    node.wait = sleepWait(node, wait);
    return;
  }
  far.caller = node;
  // It began when the far end's statement did.
  const { waitedMillis, signature } = statementWait(far, wait);
  const timing = waitedMillis === null ? 'at least' : isIdle(far.backend) ? 'up to' : 'exact';
  node.wait = statementWait(node, { ...wait, waitedMillis, signature, timing });
}

export const CONNECTION: WaitRule = {
  events: new EventTable({
    'Extension DblinkConnect DblinkGetConnect DblinkGetResult': true,
    'PostgresFdwConnect PostgresFdwGetResult PostgresFdwCleanupResult AppendReady': true,
    'LibpqWalReceiverConnect LibpqWalReceiverReceive LogicalSyncData': true,
  }),
  find: { own: addConnectionWaits },
  endsOn: 'progress',
  seenBy: [],
  through: 'a connection to the same server',
  preventDeadlock: boundOnCycle,
  // Before PostgreSQL 17 a backend in dblink acts on no signal, and its far end would stay behind anyway.
  ignoresSignals: true,
};
