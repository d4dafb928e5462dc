import { isIdle, type Peer } from '../../../../agent/observation/types.js';
import { isFrozen, statementWait, type Node, type Process } from '../../../graph/node.js';
import { inSameStatement, type WaitGraph } from '../../../graph/wait-graph.js';
import { isAtRest } from '../../distributed/at-rest.js';
import type { WaitRule } from '../../wait-rule.js';
import { servesAnotherStatement } from '../cursors.js';
import { findPeer, steadyWait, unseenSegment } from '../peers.js';
import { gangsOf, greenplumSessions, isCoordinator, segmentName } from '../sessions.js';
import { reportStall } from '../stalls.js';

/** The waits between a Greenplum session's coordinator backend and its executors. */
function addDispatchWaits(graph: WaitGraph): void {
  for (const session of greenplumSessions(graph)) {
    const coordinator = session.find(isCoordinator);
    if (!coordinator) continue;
    // A writer that was stopped between commands still looks idle, but nearly every command goes to it.
    const isUnreadWriter = (node: Process): boolean =>
      coordinator.activity === 'unseen' && gangsOf(session).some(([writer]) => writer === node);
    // A session that others wait for is no root while it stands in a queue itself, even one that moves.
    let isAwaited: boolean | undefined;
    const isBlocked = (node: Process): boolean =>
      node.activity === 'stopped'
        ? !isIdle(node.backend) || isUnreadWriter(node)
        : node.wait?.kind === 'lock' ||
          node.wait?.kind === 'standby' ||
          (node.backend.waitEvent?.type === 'Lock' &&
            (isAwaited ??= session.some(({ contended }) => contended)));
    const blocked = session.filter((node) => node !== coordinator && isBlocked(node));
    observeCoordinator(graph, coordinator);
    if (blocked.length > 0) inferCoordinator(coordinator, blocked);
    else if (coordinator.activity === 'unseen')
      reportStall(
        graph,
        session.filter((node) => !isIdle(node.backend) && !servesAnotherStatement(node, coordinator)),
      );
  }
}

function observeCoordinator(graph: WaitGraph, coordinator: Process): void {
  const wait = steadyWait(coordinator, 'dispatch') ?? steadyWait(coordinator, 'connect');
  if (wait?.kind === 'dispatch') {
    const on = wait.executors.map((peer) => awaitedExecutor(graph, coordinator, peer));
    coordinator.wait = statementWait(coordinator, {
      kind: 'dispatch',
      on,
      what: 'its executors to finish',
    });
  } else if (wait?.kind === 'connect') {
    // Hosts reuse ports, so only segments that do not answer us either are named.
    const silent = graph.now.instances.filter(
      ({ cluster, server, failure }) =>
        cluster === coordinator.instance.cluster &&
        failure === 'unavailable' &&
        wait.ports.includes(Number(server.split(':').at(-1))),
    );
    const on = silent.map(({ segment }) => unseenSegment(graph, coordinator, segment!));
    if (on.length > 0)
      coordinator.wait = statementWait(coordinator, {
        kind: 'dispatch',
        on,
        what: 'new executors to start',
        evidence: 'inferred',
      });
  }
}

function awaitedExecutor(graph: WaitGraph, coordinator: Process, peer: Peer): Node {
  const found = findPeer(graph, coordinator, peer);
  if (found === 'unseen') return unseenSegment(graph, coordinator, peer.segment);
  if (found !== 'absent' && (found.wait || !isAtRest(graph, found))) return found;
  // Pointing at an executor at rest, which points back, would make up a deadlock.
  return graph.thing(coordinator.instance, 'unknown', `connection/${peer.segment}`, {
    label: `the connection to ${segmentName(peer.segment)}`,
    explanation: {
      state: 'brings no answer, though no executor is busy there',
      advice: 'Check the network between the coordinator and the segments',
    },
  });
}

/** A statement cannot end before all its executors have, whichever of them the coordinator backend is reading now. */
function inferCoordinator(coordinator: Process, blocked: Process[]): void {
  const on = blocked.filter((node) => !servesAnotherStatement(node, coordinator));
  if (on.length === 0 || !inSameStatement(coordinator)) return;
  const { wait, activity, backend } = coordinator;
  const isLockedOut = on.some((node) => node.wait?.kind === 'lock');
  const isReceiving = wait?.kind === 'motion-receive';
  const saysMore = wait
    ? isReceiving && (isLockedOut || on.some((node) => !node.backend.executor?.memory))
    : activity === 'unseen' || activity === 'sleeping' || (isLockedOut && activity === 'working');
  if (!saysMore) return;
  // What it receives from may be held up by something else as well.
  const frozen = isReceiving
    ? wait.on.filter((node) => isFrozen(node) && !on.some((other) => other === node))
    : [];
  coordinator.wait = statementWait(coordinator, {
    kind: 'dispatch',
    on: [...on, ...frozen],
    what: 'its executors to finish',
    evidence: isReceiving && on.every((node) => node.backend.executor?.memory) ? 'observed' : 'inferred',
    signature: `${backend.queryStartedAt} executors`,
  });
}

export const DISPATCH: WaitRule = {
  find: { own: addDispatchWaits },
  endsOn: 'progress',
  seenBy: ['global detector'],
};
