import type { Hold } from '../../agent/holds/hold-schema.js';
import { isGroup, waitersAmong, type Node } from '../graph/node.js';
import { reachable } from '../graph/reduce.js';
import type { LinkedVerdict } from '../verdict/verdict.js';

/** The processes that wait for a held one, directly or through others. */
export function behind({ nodes }: LinkedVerdict, { pid, server }: Hold): Node[] {
  const held = nodes.filter(({ backend, instance }) => backend?.pid === pid && instance.server === server);
  return [...reachable(held, waitersAmong(nodes))].filter(
    (node) => !held.includes(node) && !isGroup(node) && !node.wait?.atRest,
  );
}
