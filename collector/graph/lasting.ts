import type { WaitEvent } from '../../agent/observation/schema.js';
import {
  isFrozen,
  statementWait,
  type Node,
  type Process,
  type Wait,
  type WaitKind,
  type WithEvent,
} from './node.js';
import { hasSameWaitEvent, type WaitGraph } from './wait-graph.js';

export const eventName = ({ type, name }: WaitEvent): string => `${type}/${name}`;

/** A process that no rule has given a wait yet, and that showed one event in both looks. */
export const isUnexplained = (node: Process): boolean =>
  !node.wait && !isFrozen(node) && node.backend.waitEvent !== null && hasSameWaitEvent(node);

export function waitingFor(graph: WaitGraph, kind: WaitKind): WithEvent[] {
  return graph.withEvents.filter((node) => node.event === kind && isUnexplained(node));
}

/** A busy process can show one event in every look. Only the kernel can tell that it slept right through. */
export function neverWoke({ backend, earlier }: Node): boolean {
  const [now, before] = [backend?.process, earlier?.process];
  return now?.state === 'S' && before?.state === 'S' && now.sleeps === before.sleeps;
}

/** A wait that a statement may enter many times, so that each sleep is a new one. */
export function sleepWait(node: Process, wait: Parameters<typeof statementWait>[1]): Wait {
  const { queryStartedAt, process } = node.backend;
  return statementWait(node, { signature: `${wait.kind} ${queryStartedAt} ${process?.sleeps}`, ...wait });
}

/** The target is one of `on`, and nothing says which. It is a deadlock only if it is one with each of them. */
export function oneOf(on: Node[]): Pick<Wait, 'on' | 'needs' | 'evidence' | 'candidates'> {
  return on.length > 1
    ? { on, needs: 'any', evidence: 'inferred', candidates: true }
    : { on, needs: 'all', evidence: 'inferred' };
}

export function unknownTarget(
  graph: WaitGraph,
  { instance }: Node,
  label: string,
  state: string,
  advice: string,
): Node {
  return graph.thing(instance, 'unknown', label, { label, explanation: { state, advice } });
}
