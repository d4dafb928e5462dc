import { groupBy } from '../../../../agent/collections.js';
import { eventName, neverWoke, oneOf, sleepWait, unknownTarget, waitingFor } from '../../../graph/lasting.js';
import { isFrozen, type Wait, type WithEvent } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { EventTable } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';

/** I/O that is only ever done under a lock, by the lock's name. */
const DONE_UNDER: Record<string, RegExp> = {
  'lwlock/walwrite': /^Wal(Write|Sync)$/i,
  'lwlock/controlfile': /^ControlFile(Write|Sync)Update$/,
};

/** No holder is recorded, so lasting waiters are grouped by lock, and a holder is named only on evidence. */
function addLightweightLockWaits(graph: WaitGraph): void {
  const waiters = waitingFor(graph, 'lwlock').filter(neverWoke);
  const byLock = groupBy(waiters, (node) => `${node.instance.server} ${eventName(node.backend.waitEvent)}`);
  for (const same of byLock.values()) {
    const { type, name } = same[0].backend.waitEvent;
    const object = type === 'LWLock' ? `lightweight lock ${name}` : eventName(same[0].backend.waitEvent);
    const targets = holderOf(graph, same[0], object);
    for (const node of same)
      node.wait = sleepWait(node, { kind: 'lwlock', what: object, object, ...targets });
  }
}

function holderOf(graph: WaitGraph, waiter: WithEvent, object: string): Pick<Wait, 'on'> & Partial<Wait> {
  // One that runs takes and drops such locks all the time, so a glimpse of it says nothing.
  const still = graph.processesOf(waiter.instance).filter((node) => isFrozen(node) || neverWoke(node));
  const io = DONE_UNDER[eventName(waiter.backend.waitEvent).toLowerCase()];
  const writers = still.filter(
    ({ backend }) => backend.waitEvent?.type === 'IO' && io?.test(backend.waitEvent.name),
  );
  if (writers.length > 0) return oneOf(writers);

  // A holder holds off interrupts. So do the waiters, and a commit that waits for its standby.
  const holding = still.filter(
    (node) =>
      node.backend.process?.interrupts?.heldOff && node.event !== 'lwlock' && node.event !== 'standby',
  );
  // A stopped waiter may have been handed the lock's wake-up, and the memory of one in I/O cannot be read.
  const unreadable = still.filter(
    (node) =>
      isFrozen(node) && !holding.includes(node) && node.backend.process?.interrupts?.heldOff !== false,
  );
  if (holding.length > 0 && /^(LWLock|Buffer)$/.test(waiter.backend.waitEvent.type))
    return oneOf([...holding, ...unreadable]);
  const suspects = unreadable.map(({ label, activity }) => `${label} (${activity})`).join(', ');
  const advice = `PostgreSQL does not record it. Look for a process that is stopped or stuck in I/O${suspects && `; that proves nothing, but there is ${suspects}`}`;
  return { on: [unknownTarget(graph, waiter, `the holder of ${object}`, 'cannot be named', advice)] };
}

export const LWLOCK: WaitRule = {
  events: new EventTable(
    {
      'BufferIo AioIoCompletion ProcArrayGroupUpdate XactGroupUpdate MultixactCreation': true,
      'CheckpointDelayStart CheckpointDelayComplete': true,
    },
    // Since PostgreSQL 19, the locks on a buffer's content have a type of their own.
    { LWLock: true, Buffer: true },
  ),
  find: { own: addLightweightLockWaits },
  endsOn: 'progress',
  seenBy: [],
  // Neither a holder nor a waiter acts on a signal.
  cure: () => 'none',
  ignoresSignals: true,
};
