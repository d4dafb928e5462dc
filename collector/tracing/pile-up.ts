import { groupBy } from '../../agent/collections.js';
import type { Hold } from '../../agent/holds/hold-schema.js';
import { isGroup, targetsOf, type Node } from '../graph/node.js';
import { reachable } from '../graph/reduce.js';
import type { LinkedVerdict } from '../verdict/verdict.js';

/** The processes that wait for a held one, directly or through others. */
export function behind({ nodes }: LinkedVerdict, { pid, server }: Hold): Node[] {
  const held = nodes.filter(({ backend, instance }) => backend?.pid === pid && instance.server === server);
  const edges = nodes.flatMap((node) => targetsOf(node).map((target) => ({ node, target })));
  const waitersOf = groupBy(edges, ({ target }) => target);
  return [...reachable(held, (target) => waitersOf.get(target)?.map(({ node }) => node) ?? [])].filter(
    (node) => !held.includes(node) && !isGroup(node) && !node.wait?.atRest,
  );
}
