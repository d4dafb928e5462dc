import type { Lock } from '../../../agent/observation/types.js';
import { wantedLock } from '../../graph/claims.js';
import { isFrozen, isProcess, ownerOf, type Node } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { isAtRest } from '../distributed/at-rest.js';
import { mayHavePrepared } from '../distributed/two-phase.js';
import { connectionsOf, nodesWith } from './sessions.js';

/** The node group and the pid of the backend that commits it come first. */
const DISTRIBUTED_GID = /^citus_(\d+)_(\d+)_\d+_\d+$/;
const MAY_GO_EARLY = /^(extend|page|spectoken|frozenid|advisory)$/;

/** Only the user's backend ends a distributed transaction, whatever the connection with the lock is doing. */
export function keeperOf(graph: WaitGraph, holder: Node, lock: Lock): Node {
  if (!isProcess(holder)) return committerOf(graph, holder) ?? holder;
  // A connection at rest has no wait of its own, so it can stay in the chain and point there itself.
  if (!holder.owner || isAtRest(graph, holder) || isFrozen(holder)) return holder;
  // The first in line gets the row next and keeps it, so Citus's detector also follows its session's other waits.
  const waitsElsewhere = (): boolean =>
    connectionsOf(graph, ownerOf(holder)).some((other) => other !== holder && wantedLock(other));
  return (lock.type === 'tuple' ? waitsElsewhere() : !MAY_GO_EARLY.test(lock.type)) ? holder.owner : holder;
}

/** The backend whose two-phase commit has prepared this part, if it is still at it. */
function committerOf(graph: WaitGraph, part: Node): Node | undefined {
  const [, group, pid] = DISTRIBUTED_GID.exec(part.prepared?.gid ?? '') ?? [];
  const instance = nodesWith(graph, part.instance).find(({ member }) => member?.group === Number(group));
  const committer = instance && graph.process(instance, Number(pid));
  // Citus leaves a part behind when its node fails, and the backend goes on to other work.
  return committer && mayHavePrepared(committer, part) ? ownerOf(committer) : undefined;
}

export function preparedAdvice({ prepared }: Node): string | null {
  const [, group] = DISTRIBUTED_GID.exec(prepared?.gid ?? '') ?? [];
  if (!group) return null;
  const where = group === '0' ? 'the coordinator' : `the worker of node group ${group}`;
  return `Run SELECT recover_prepared_transactions() on ${where}, which knows whether it was committed; ending one node's part by hand splits the transaction`;
}
