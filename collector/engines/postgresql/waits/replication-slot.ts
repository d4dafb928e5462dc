import { oneOf, waitingFor } from '../../../graph/lasting.js';
import { statementWait, type Process } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { EventTable } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';

const DROP_SLOT = /^\s*DROP_REPLICATION_SLOT\s+"?(\w+)/i;

const EVENTS = new EventTable({ ReplicationSlotDrop: 'slot', ReplicationOriginDrop: 'origin' });

/** Waits for whoever uses a replication slot or origin. */
function addSlotWaits(graph: WaitGraph): void {
  for (const waiter of waitingFor(graph, 'replication-slot')) {
    const { instance, backend } = waiter;
    const { activeSlots = [], subscribers = [] } = instance.replication ?? {};
    const processes = (users: { pid: number }[]): Process[] =>
      users.flatMap(({ pid }) => graph.process(instance, pid) ?? []).filter((node) => node !== waiter);
    const noun = EVENTS.of(backend.waitEvent);
    const name = DROP_SLOT.exec(backend.query ?? '')?.[1];
    const named = processes(noun === 'slot' ? activeSlots.filter((slot) => slot.name === name) : []);
    const candidates = processes(noun === 'slot' ? activeSlots : subscribers);
    if (candidates.length === 0) continue;
    const object = `replication slot ${name}`;
    waiter.wait = statementWait(waiter, {
      kind: 'replication-slot',
      ...(named.length > 0
        ? { on: named, what: `${object} to be released`, object }
        : { what: `a replication ${noun} to be released`, ...oneOf(candidates) }),
    });
  }
}

export const REPLICATION_SLOT: WaitRule = {
  events: EVENTS,
  find: { own: addSlotWaits },
  endsOn: 'progress',
  seenBy: [],
};
