import { isIdle } from '../../agent/observation.js';
import { isClientSession, statementWait, type Node } from '../graph.js';
import { hasSameWaitEvent, inSameStatement, type Scene } from '../scene.js';

/** A committed transaction keeps its locks until a synchronous standby has confirmed it. */
export function addStandbyWaits(scene: Scene): void {
  for (const node of scene.processes) {
    if (node.backend!.waitEvent?.name !== 'SyncRep' || !hasSameWaitEvent(node)) continue;
    // A procedure that commits in a loop waits again and again within one statement.
    if (
      node.backend!.transactionStartedAt !== node.earlier!.transactionStartedAt ||
      node.activity === 'stopped'
    )
      continue;
    const standby = scene.thing(node.instance, 'standby', 'synchronous', {
      label: 'the synchronous standby',
    });
    node.wait = statementWait(node, {
      kind: 'standby',
      on: [standby],
      what: 'the standby to confirm its commit',
    });
  }
}

export function clientDirection({ backend }: Node): 'read' | 'write' | null {
  const wait = backend!.executor?.memory?.wait;
  const name = backend!.waitEvent?.name;
  if (name === 'ClientWrite' || (wait?.kind === 'client' && wait.direction === 'write')) return 'write';
  return !isIdle(backend!) && (name === 'ClientRead' || wait?.kind === 'client') ? 'read' : null;
}

/** A client that stops reading, or stops sending in mid-statement. */
export function addClientWaits(scene: Scene): void {
  for (const node of scene.processes) {
    const direction = clientDirection(node);
    const { process, client } = node.backend!;
    if (!direction || node.wait || node.activity === 'stopped' || !isClientSession(node)) continue;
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
      : statementWait(node, {
          kind: 'client',
          on: [
            scene.thing(node.instance, 'client', String(node.backend!.pid), {
              label: `the client of ${node.label}${client ? ` (${client})` : ''}`,
            }),
          ],
          what: `its client to ${action}`,
          evidence: process ? 'observed' : 'inferred',
          // A long dump to a slow client pauses all the time, so the statement's age would overstate this.
          waitedMillis: null,
          signature: `client ${node.backend!.queryStartedAt} ${process?.sleeps}`,
        });
  }
}
