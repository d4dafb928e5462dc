import { isClientSession, statementWait, targetsOf, type Node } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { clientDirection } from './client.js';
import { eventRuleOf, isFrozen, isUnexplained, neverWoke, unknownTarget, waitingFor } from '../../../graph/lasting.js';

/** DROP DATABASE and the like wait until every process has checked for interrupts. */
export function addSignalBarrierWaits(graph: WaitGraph): void {
  for (const waiter of waitingFor(graph, 'every process')) {
    const others = graph.processesOf(waiter.instance).filter((node) => node !== waiter);
    // A stopped process has not even taken the signal.
    const seen = others.filter(
      (node) =>
        isFrozen(node) ||
        (node.backend!.process?.interrupts?.barrierPending &&
          node.backend!.process.sleeps === node.earlier?.process?.sleeps),
    );
    // These two waits do not end for an interrupt of this kind.
    const isDeaf = (node: Node): boolean =>
      !node.backend!.process?.interrupts &&
      (node.wait?.kind === 'standby' || (node.wait !== null && clientDirection(node) === 'write'));
    const guessed = others.filter(isDeaf);
    const on = [...seen, ...guessed];
    const advice = 'Look in the server\'s log for "still waiting for backend with PID", which names it';
    waiter.wait = statementWait(waiter, {
      kind: 'signal-barrier',
      what: 'every process to accept a signal barrier',
      on:
        on.length > 0
          ? on
          : [
              unknownTarget(
                graph,
                waiter,
                'the process that has not accepted the barrier',
                'cannot be named',
                advice,
              ),
            ],
      evidence: guessed.length > 0 ? 'inferred' : 'observed',
    });
  }
}

/** Background processes wait for each other and for commands all day. It matters only when a session waits too. */
export function addServerProcessWaits(graph: WaitGraph): void {
  const inStatement = graph.withEvents.filter(
    (node) =>
      node.backend!.state === 'active' && (isClientSession(node) || node.backend!.type === 'walsender'),
  );
  const awaited = new Set([...inStatement, ...[...graph.nodes.values()].flatMap(targetsOf)]);
  for (const node of awaited) {
    const rule = node.backend && isUnexplained(node) ? eventRuleOf(node) : undefined;
    if (rule?.by === 'server process') {
      const advice = `Check the server's log for what the ${rule.type} does`;
      const target =
        graph.ofType(node.instance, rule.type) ??
        unknownTarget(graph, node, `the ${rule.type}`, 'cannot be seen', advice);
      node.wait = statementWait(node, { kind: 'server-process', on: [target], what: rule.what });
      awaited.add(target);
    } else if (
      rule?.by === 'outside' &&
      (neverWoke(node) || !node.backend!.process || node.backend!.type === 'startup')
    ) {
      const on = [unknownTarget(graph, node, rule.label, 'has not ended', rule.advice)];
      node.wait = statementWait(node, { kind: 'server-process', on, what: rule.label });
    }
  }
}
