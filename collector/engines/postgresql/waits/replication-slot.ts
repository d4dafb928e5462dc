import { statementWait, type Node, type WaitKind } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { oneOf, waitingFor } from '../../../graph/lasting.js';

const DROP_SLOT = /^\s*DROP_REPLICATION_SLOT\s+"?(\w+)/i;

/** Waits for whoever uses a replication slot or origin, and those of a subscription's workers for each other. */
export function addSlotWaits(graph: WaitGraph): void {
  const processes = (waiter: Node, users: { pid: number }[]): Node[] =>
    users.flatMap(({ pid }) => graph.process(waiter.instance, pid) ?? []).filter((node) => node !== waiter);
  const addGuess = (waiter: Node, kind: WaitKind, what: string, candidates: Node[]): void => {
    if (candidates.length > 0) waiter.wait = statementWait(waiter, { kind, what, ...oneOf(candidates) });
  };

  for (const waiter of waitingFor(graph, 'slot user')) {
    const slots = waiter.instance.replication?.activeSlots ?? [];
    const name = DROP_SLOT.exec(waiter.backend!.query ?? '')?.[1];
    const named = processes(
      waiter,
      slots.filter((slot) => slot.name === name),
    );
    const object = `replication slot ${name}`;
    if (named.length > 0)
      waiter.wait = statementWait(waiter, {
        kind: 'replication-slot',
        on: named,
        what: `${object} to be released`,
        object,
      });
    else addGuess(waiter, 'replication-slot', 'a replication slot to be released', processes(waiter, slots));
  }
  for (const waiter of waitingFor(graph, 'origin user')) {
    const subscribers = waiter.instance.replication?.subscribers ?? [];
    addGuess(
      waiter,
      'replication-slot',
      'a replication origin to be released',
      processes(waiter, subscribers),
    );
  }
  for (const waiter of waitingFor(graph, 'subscription workers')) {
    const subscribers = waiter.instance.replication?.subscribers ?? [];
    const own = subscribers.find(({ pid }) => pid === waiter.backend!.pid)?.subscription;
    const others = processes(
      waiter,
      subscribers.filter(({ subscription }) => subscription === own),
    );
    // They hand over to each other with timed sleeps, so two that both show the event are no cycle.
    const waitsToo = (node: Node): boolean =>
      node.backend!.waitEvent?.name === waiter.backend!.waitEvent!.name;
    const heldUp = others.filter((node) => !waitsToo(node));
    if (heldUp.some(({ wait, activity }) => wait || activity === 'stopped'))
      addGuess(waiter, 'subscription', 'another worker of its subscription', heldUp);
  }
}
