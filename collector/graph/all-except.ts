import { distinct, groupBy } from '../../agent/collections.js';
import type { Instance } from '../../agent/observation/types.js';
import { DIRECT_TARGETS, type Node } from './node.js';
import type { WaitGraph } from './wait-graph.js';

/**
 * Gives each waiter a few nodes that stand for all `members` but those of its own locker.
 * Groups of the lockers before and after each one keep the edges linear even when all of them ask.
 */
export function allExcept(
  graph: WaitGraph,
  instance: Instance,
  name: { key: string; label: string; needs: 'all' | 'any' },
  members: { node: Node; locker: string }[],
): (locker: string) => Node[] {
  const byLocker = groupBy(members, (member) => member.locker);
  const lockers = [...byLocker.values()].map((own) => distinct(own.map((member) => member.node)));
  const positions = new Map([...byLocker.keys()].map((locker, index) => [locker, index]));
  const group = (key: string, nodes: () => Node[]): Node[] => [
    graph.group(instance, `${name.key}/${key}`, name.label, name.needs, nodes),
  ];
  const runningGroups = (side: string, list: Node[][]): Node[][] => {
    const groups: Node[][] = [[]];
    for (const [index, nodes] of list.entries())
      groups.push(group(side + index, () => [...groups[index]!, ...nodes]));
    return groups;
  };
  let before: Node[][] | undefined;
  let after: Node[][] | undefined;
  return (locker) => {
    const position = positions.get(locker);
    if (members.length <= DIRECT_TARGETS) return lockers.filter((_, index) => index !== position).flat();
    if (position === undefined) return group('all', () => lockers.flat());
    before ??= runningGroups('first', lockers);
    after ??= runningGroups('last', lockers.toReversed());
    return [...before[position]!, ...after[lockers.length - 1 - position]!];
  };
}
