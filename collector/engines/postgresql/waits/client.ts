import { isIdle, type Backend } from '../../../../agent/observation/types.js';
import { fullLabel, predicateOf, processLabel, sessionsOf, waitClause } from '../../../graph/describe.js';
import { sleepWait } from '../../../graph/lasting.js';
import {
  isClientSession,
  isFrozen,
  isProcess,
  type Node,
  type Process,
  type Wait,
} from '../../../graph/node.js';
import { inSameStatement, type WaitGraph } from '../../../graph/wait-graph.js';
import { EventTable } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';
import { keepAlivesFor, limitFor } from '../prevention/settings.js';
import { copies } from '../statements.js';

type Direction = 'read' | 'write';

/** A client that takes its results in bursts pauses for less than this. */
const PAUSE_MILLIS = 3000;
const STALL_MILLIS = 10_000;

const EVENTS = new EventTable<Direction>({
  'ClientRead GssOpenServer SslOpenServer': 'read',
  'ClientWrite WalSenderWriteData': 'write',
});

export function clientDirection(node: Process): Direction | null {
  const wait = node.backend.executor?.memory?.wait;
  const direction = wait?.kind === 'client' ? wait.direction : (EVENTS.of(node.backend.waitEvent) ?? null);
  return direction === 'read' && isIdle(node.backend) ? null : direction;
}

/** What a process waits for the other end of its connection to do, if no byte has moved between the looks. */
export function stalledOn(node: Process): { direction: Direction; action: string } | undefined {
  const direction = !node.wait && clientDirection(node);
  if (!direction || isFrozen(node) || !(isClientSession(node) || node.backend.type === 'walsender'))
    return undefined;
  const { earlier } = node;
  if (!earlier || !inSameStatement(node) || clientDirection({ ...node, backend: earlier }) !== direction)
    return undefined;
  if (hasStalled(node, earlier, direction))
    return { direction, action: direction === 'write' ? 'read its results' : 'send more' };
  if (node.activity === 'waiting') node.activity = 'working';
  return undefined;
}

/** A client that stops reading, or stops sending in mid-statement. */
function addClientWaits(graph: WaitGraph): void {
  for (const node of graph.processes.filter((each) => !each.owner && clientDirection(each))) {
    node.ignoresCancel = 'a cancel does nothing while it is blocked on its client';
    const stall = stalledOn(node);
    if (!stall) continue;
    node.wait = sleepWait(node, {
      kind: 'client',
      on: [clientOf(graph, node)],
      what: `its client to ${stall.action}`,
      evidence: node.backend.process ? 'observed' : 'inferred',
      ...ageOfStall(node, stall.direction),
      signature: `client ${node.backend.queryStartedAt} ${movementOf(node.backend)}`,
    });
  }
}

/** A slow client is seen waiting in every look too. Any of these tells it from one that has stopped. */
const movementOf = ({ process, progress }: Backend): string =>
  `${process?.sleeps} ${progress?.done} ${process?.traffic?.mark}`;

function hasStalled(node: Process, before: Backend, direction: Direction): boolean {
  const now = node.backend;
  const differs = <T>(of: (backend: Backend) => T | undefined): boolean =>
    of(now) !== undefined && of(before) !== undefined && of(now) !== of(before);
  if (now.process?.sleeps !== before.process?.sleeps) return false;
  if (differs(({ progress }) => progress?.done) || differs(({ process }) => process?.traffic?.mark))
    return false;
  if (node.contended) return true;
  if (now.process)
    return direction === 'read' || (now.process.traffic?.quietMillis ?? Infinity) >= PAUSE_MILLIS;
  // Outside a COPY, each message that arrives restarts the statement's clock.
  return (
    direction === 'read' && (!copies(node) || (now.progress !== undefined && before.progress !== undefined))
  );
}

/** A long transfer pauses all the time, so the statement's age would overstate its stall. */
function ageOfStall(node: Process, direction: Direction): Partial<Wait> {
  const { process, progress } = node.backend;
  const quietMillis = process?.traffic?.quietMillis ?? null;
  if (direction === 'write') return { waitedMillis: null };
  if (quietMillis !== null) return { waitedMillis: quietMillis, timing: 'exact' };
  return copies(node) && progress?.done !== 0 ? { waitedMillis: null } : {};
}

/** The client may be a backend that we watch, which reached this one through dblink or the like. */
export function clientOf(graph: WaitGraph, node: Process): Node {
  const { pid, client, process } = node.backend;
  const local = process?.client;
  const backend = local && graph.localProcess(node.instance, local.pid);
  if (backend) return backend;
  const where = [local && processLabel(local), client].filter(Boolean).join(', ');
  return graph.thing(node.instance, 'client', String(pid), {
    label: `the client of ${node.label}${where && ` (${where})`}`,
    ...(local?.stopped && {
      explanation: {
        state: 'is stopped',
        advice: `Resume the client, with fg in its terminal or kill -CONT ${local.pid}`,
      },
    }),
  });
}

export const CLIENT: WaitRule = {
  events: EVENTS,
  find: { own: addClientWaits },
  preventWait: ({ blocked }) =>
    blocked
      .filter(isProcess)
      .filter(
        (node) =>
          node.wait.kind === 'client' && isClientSession(node) && node.backend.client !== 'local socket',
      )
      .slice(0, 1)
      .flatMap((node) => {
        if (node.backend.process?.clientLoss === 'silent') return keepAlivesFor(node);
        if (clientDirection(node) === 'read') return [];
        // A timeout does not reach a statement that is blocked in a write.
        return limitFor(node, {
          purpose: 'Have the server drop a client that stops reading its results',
          values: { tcp_user_timeout: STALL_MILLIS },
        });
      }),
  endsOn: 'progress',
  seenBy: [],
  cure: (root) => (root.backend ? 'holder' : 'terminate waiters'),
  describeBlocking: ({ roots: [root], blocked }, waiter) =>
    root?.kind === 'client' && sessionsOf(blocked).length === 1
      ? `${fullLabel(waiter)} ${waitClause(waiter)}, but ${root.label} ${predicateOf(root)}`
      : null,
};
