import { unknownTarget, waitingFor } from '../../../graph/lasting.js';
import { isFrozen, statementWait, type Process } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { eventsNamed } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';
import { clientDirection } from './client.js';

/** DROP DATABASE and the like wait until every process has checked for interrupts. */
function addSignalBarrierWaits(graph: WaitGraph): void {
  for (const waiter of waitingFor(graph, 'signal-barrier')) {
    const others = graph.processesOf(waiter.instance).filter((node) => node !== waiter);
    // A stopped process has not even taken the signal.
    const seen = others.filter(
      (node) =>
        isFrozen(node) ||
        (node.backend.process?.interrupts?.barrierPending &&
          node.backend.process.sleeps === node.earlier?.process?.sleeps),
    );
    // These two waits do not end for an interrupt of this kind.
    const ignoresBarrier = (node: Process): boolean =>
      !node.backend.process?.interrupts &&
      (node.wait?.kind === 'standby' || (node.wait !== null && clientDirection(node) === 'write'));
    const guessed = others.filter(ignoresBarrier);
    const on = [...seen, ...guessed];
    const label = 'the process that has not accepted the barrier';
    const advice = 'Look in the server\'s log for "still waiting for backend with PID", which names it';
    waiter.wait = statementWait(waiter, {
      kind: 'signal-barrier',
      what: 'every process to accept a signal barrier',
      on: on.length > 0 ? on : [unknownTarget(graph, waiter, label, 'cannot be named', advice)],
      evidence: guessed.length > 0 ? 'inferred' : 'observed',
    });
  }
}

export const SIGNAL_BARRIER: WaitRule = {
  events: eventsNamed('ProcSignalBarrier'),
  find: { own: addSignalBarrierWaits },
  endsOn: 'progress',
  seenBy: [],
};
