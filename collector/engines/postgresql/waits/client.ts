import { isIdle, type Backend, type LocalProcess } from '../../../../agent/observation/types.js';
import { isClientSession, statementWait, type Node, type Wait } from '../../../graph/node.js';
import { inSameStatement, type WaitGraph } from '../../../graph/wait-graph.js';
import { copies } from '../../../graph/statements.js';
import { eventRuleOf, isFrozen, sleepWait } from '../../../graph/lasting.js';

/** A client that takes its results in bursts pauses for less than this. */
const PAUSE_MILLIS = 3000;

export const processLabel = ({ command, pid }: LocalProcess): string => `${command}, pid ${pid}`;

export function clientDirection(node: Node): 'read' | 'write' | null {
  const wait = node.backend!.executor?.memory?.wait;
  const rule = eventRuleOf(node);
  const direction = wait?.kind === 'client' ? wait.direction : rule?.by === 'client' ? rule.direction : null;
  return direction === 'read' && isIdle(node.backend!) ? null : direction;
}

/** A client that stops reading, or stops sending in mid-statement. */
export function addClientWaits(graph: WaitGraph): void {
  for (const node of graph.processes) {
    const direction = clientDirection(node);
    const { process, type } = node.backend!;
    if (!direction || node.wait || isFrozen(node) || !(isClientSession(node) || type === 'walsender'))
      continue;
    if (!inSameStatement(node) || clientDirection({ ...node, backend: node.earlier }) !== direction) continue;
    if (!hasStalled(node, direction)) {
      if (node.activity === 'waiting') node.activity = 'working';
      continue;
    }
    const action = direction === 'write' ? 'read its results' : 'send more';
    node.wait = node.owner
      ? statementWait(node, {
          kind: 'coordinator',
          on: [node.owner],
          what: `its coordinator backend to ${action}`,
        })
      : sleepWait(node, {
          kind: 'client',
          on: [clientOf(graph, node)],
          what: `its client to ${action}`,
          evidence: process ? 'observed' : 'inferred',
          ...ageOfStall(node, direction),
          signature: `client ${node.backend!.queryStartedAt} ${movementOf(node.backend!)}`,
        });
  }
}

/** A slow client is seen waiting in every look too. Any of these tells it from one that has stopped. */
const movementOf = ({ process, progress }: Backend): string =>
  `${process?.sleeps} ${progress?.done} ${process?.traffic?.mark}`;

function hasStalled(node: Node, direction: 'read' | 'write'): boolean {
  const [now, before] = [node.backend!, node.earlier!];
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
function ageOfStall(node: Node, direction: 'read' | 'write'): Partial<Wait> {
  const { process, progress } = node.backend!;
  const quietMillis = process?.traffic?.quietMillis ?? null;
  if (direction === 'write') return { waitedMillis: null };
  if (quietMillis !== null) return { waitedMillis: quietMillis, timing: 'exact' };
  return copies(node) && progress?.done !== 0 ? { waitedMillis: null } : {};
}

/** The client may be a backend that we watch, which reached this one through dblink or the like. */
function clientOf(graph: WaitGraph, node: Node): Node {
  const { pid, client, process } = node.backend!;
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
