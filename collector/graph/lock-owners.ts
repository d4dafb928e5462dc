import { remember } from '../../agent/collections.js';
import type { Instance, Lock, PreparedTransaction } from '../../agent/observation/types.js';
import type { Node } from './node.js';
import type { WaitGraph } from './wait-graph.js';

export interface Claim {
  lock: Lock;
  node: Node;
}

/** The process or prepared transaction that a lock belongs to. */
export function lockOwners(
  nodes: Pick<WaitGraph, 'things' | 'process'>,
  instance: Instance,
): (lock: Pick<Lock, 'pid' | 'transaction'>) => Node {
  const prepared = new Map(instance.prepared.map((transaction) => [transaction.transaction, transaction]));
  return ({ pid, transaction }) =>
    pid === null
      ? preparedNode(nodes.things, instance, transaction, prepared.get(transaction))
      : nodes.process(instance, pid)!;
}

export const preparedNodesOf = ({ things }: WaitGraph, instance: Instance): Node[] =>
  instance.prepared.map((one) => preparedNode(things, instance, one.transaction ?? one.xid, one));

function preparedNode(
  things: Map<string, Node>,
  instance: Instance,
  key: string,
  prepared?: PreparedTransaction,
): Node {
  const id = `${instance.server}/prepared/${key}`;
  const label = `prepared transaction ${prepared ? `'${prepared.gid}'` : key}`;
  return remember(things, id, () => ({ id, kind: 'prepared', label, instance, wait: null, prepared }));
}

/** Where the server does not date waits, the statement's start is the best guess. */
const arrivalOf = ({ lock, node }: Claim): number => lock.waitStartedAt ?? node.backend?.queryStartedAt ?? 0;

export const byArrival = (a: Claim, b: Claim): number => arrivalOf(a) - arrivalOf(b);
