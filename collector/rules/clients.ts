import { isIdle, type LocalProcess } from '../../agent/observation.js';
import { isClientSession, statementWait, type Node } from '../graph.js';
import { inSameStatement, type Scene } from '../scene.js';
import { eventRuleOf, isFrozen, sleepWait } from './lasting.js';

export const processLabel = ({ command, pid }: LocalProcess): string => `${command}, pid ${pid}`;

export function clientDirection(node: Node): 'read' | 'write' | null {
  const wait = node.backend!.executor?.memory?.wait;
  const rule = eventRuleOf(node);
  const direction = wait?.kind === 'client' ? wait.direction : rule?.by === 'client' ? rule.direction : null;
  return direction === 'read' && isIdle(node.backend!) ? null : direction;
}

/** A client that stops reading, or stops sending in mid-statement. */
export function addClientWaits(scene: Scene): void {
  for (const node of scene.processes) {
    const direction = clientDirection(node);
    const { process, type } = node.backend!;
    if (!direction || node.wait || isFrozen(node) || !(isClientSession(node) || type === 'walsender'))
      continue;
    if (!inSameStatement(node) || clientDirection({ ...node, backend: node.earlier }) !== direction) continue;
    // A slow client is seen waiting in every look too. Only the kernel can tell that no byte moved.
    if (process ? process.sleeps !== node.earlier!.process?.sleeps : !node.contended) continue;
    const action = direction === 'write' ? 'read its results' : 'send more';
    node.wait = node.owner
      ? statementWait(node, {
          kind: 'coordinator',
          on: [node.owner],
          what: `its coordinator backend to ${action}`,
        })
      : sleepWait(node, {
          kind: 'client',
          on: [clientOf(scene, node)],
          what: `its client to ${action}`,
          evidence: process ? 'observed' : 'inferred',
          // A long dump to a slow client pauses all the time, so the statement's age would overstate this.
          waitedMillis: null,
        });
  }
}

/** The client may be a backend that we watch, which reached this one through dblink or the like. */
function clientOf(scene: Scene, node: Node): Node {
  const { pid, client, process } = node.backend!;
  const local = process?.client;
  const backend = local && scene.localProcess(node.instance, local.pid);
  if (backend) return backend;
  const where = [local && processLabel(local), client].filter(Boolean).join(', ');
  return scene.thing(node.instance, 'client', String(pid), {
    label: `the client of ${node.label}${where && ` (${where})`}`,
    ...(local?.stopped && {
      explanation: {
        state: 'is stopped',
        advice: `Resume the client, with fg in its terminal or kill -CONT ${local.pid}`,
      },
    }),
  });
}
