import { neverWoke } from './lasting.js';
import type { Node, ProcessorUse } from './node.js';
import { inSameStatement } from './wait-graph.js';

/** With less of a core than this, a process that is ready to run is starved. */
const LEAST_SHARE = 0.05;
/** One that a look finds asleep counts as running only with this much of a core. */
const MOST_OF_THE_TIME = 0.5;

/** What the kernel says of a process that shows no wait event. Undefined where two looks prove nothing. */
export function processorUseOf(node: Node, gapMillis: number): ProcessorUse | undefined {
  const { backend, earlier } = node;
  if (!backend?.process || !earlier?.process || backend.waitEvent) return undefined;
  const now = backend.process;
  const before = earlier.process;
  const share = (now.cpuMillis - before.cpuMillis) / gapMillis;
  if (share >= (now.state === 'R' ? LEAST_SHARE : MOST_OF_THE_TIME)) return 'running';
  // The kernel is asked a moment after the server, and a short statement has ended by then.
  if (!inSameStatement(node) || now.state !== before.state || earlier.waitEvent) return undefined;
  // One that keeps waking may have been caught twice in its rare moments of work.
  if (now.state === 'R' && now.sleeps === before.sleeps) return 'starved';
  return now.state === 'S' ? 'asleep' : undefined;
}

/** To follow "is". */
export function processorWords({ backend, processor }: Node): string {
  const sleepsIn = backend?.process?.sleepsIn;
  switch (processor) {
    case 'running':
      return 'on the processor';
    case 'starved':
      return 'ready to run, but gets next to no processor time';
    case 'asleep':
      return `asleep in the kernel${sleepsIn ? ` (${sleepsIn})` : ''}`;
    case undefined:
      return 'active and has no wait event';
  }
}

/** It slept right through both looks, on something that neither a wait event nor a rule names. */
export function sleepsUnexplained(node: Node): boolean {
  const { processor, activity, wait, backend } = node;
  return (
    processor === 'asleep' && activity === 'working' && !wait && !backend?.process?.outside && neverWoke(node)
  );
}

/** The C library goes back to sleep on a mutex after any signal. */
export const sleepsOnFutex = (node: Node): boolean =>
  sleepsUnexplained(node) && (node.backend?.process?.sleepsIn?.includes('futex') ?? false);

/** To the graph, all that may go on by itself is `working`. To a reader that word is a claim. */
export function shownActivity(node: Node): string | undefined {
  const { activity, backend, event, processor } = node;
  if (activity !== 'working') return activity;
  if (backend?.waitEvent) return event === 'server-process' ? 'waiting' : activity;
  return processor === 'running' ? activity : (processor ?? 'active');
}
