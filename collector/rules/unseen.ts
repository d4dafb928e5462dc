import { groupBy } from '../../agent/collections.js';
import type { Instance } from '../../agent/observation.js';
import { statementWait, type Node } from '../graph.js';
import { hasSameWaitEvent, type Scene } from '../scene.js';
import { listOf } from '../words.js';

/** Process titles say who waits for a lock, but not for whose. */
export function addTitleWaits(scene: Scene, instance: Instance): void {
  if (instance.source !== 'titles') return;
  const processes = instance.backends.map((backend) => scene.process(instance, backend.pid)!);
  const waiters = processes.filter((node) => node.backend!.waitEvent && hasSameWaitEvent(node));
  if (waiters.length === 0) return;
  const idle = processes.filter((node) => node.activity === 'idle in transaction').map((node) => node.label);
  const holder = scene.thing(instance, 'unknown', 'holder', {
    label: 'a lock holder',
    explanation: {
      state: 'cannot be named from process titles',
      advice: `Get a connection to see who it is${idle.length > 0 ? `. Idle in a transaction, which proves nothing: ${listOf(idle)}` : ''}`,
    },
  });
  for (const node of waiters)
    node.wait = statementWait(node, { kind: 'lock', on: [holder], what: 'a lock', evidence: 'inferred' });
}

/** A lasting wait that no rule follows must not pass for "nothing is stuck". */
export function reportUnfollowedWaits(scene: Scene): void {
  const leaders = new Set(scene.processes.map((node) => node.owner));
  const isUnfollowed = (node: Node): boolean => {
    const { type, waitEvent, process } = node.backend!;
    if (node.wait || type !== 'client backend' || node.activity !== 'waiting' || !hasSameWaitEvent(node))
      return false;
    if (waitEvent!.type === 'LWLock')
      return process !== undefined && process.sleeps === node.earlier!.process?.sleeps;
    return /^(Buffer|Extension)/.test(waitEvent!.type) || (waitEvent!.type === 'IPC' && !leaders.has(node));
  };
  const keyOf = ({ instance, backend }: Node): string => `${instance.server} ${backend!.waitEvent!.name}`;
  for (const nodes of groupBy(scene.processes.filter(isUnfollowed), keyOf).values()) {
    const { instance, backend } = nodes[0]!;
    scene.blindSpots.push({
      instance,
      what: `the wait of ${listOf(nodes.map((node) => node.label))} on ${backend!.waitEvent!.type}/${backend!.waitEvent!.name} is of a kind that waitgraph does not follow`,
      fix: "look the event up in the manual's table of wait events",
    });
  }
}
