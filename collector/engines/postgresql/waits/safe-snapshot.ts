import { oneOf, waitingFor } from '../../../graph/lasting.js';
import { preparedNodesOf } from '../../../graph/lock-owners.js';
import { statementWait } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { eventsNamed } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';

/** A READ ONLY DEFERRABLE transaction waits for the serializable writers that were open when it began. */
function addSafeSnapshotWaits(graph: WaitGraph): void {
  for (const waiter of waitingFor(graph, 'safe-snapshot')) {
    const { instance, backend, earlier } = waiter;
    const lasting = backend.snapshotBlockers?.filter((pid) => earlier?.snapshotBlockers?.includes(pid)) ?? [];
    const sessions = lasting.flatMap((pid) => graph.process(instance, pid) ?? []);
    // The server gives a prepared transaction as 0, without saying which.
    const targets =
      sessions.length > 0 || !lasting.includes(0)
        ? { on: sessions }
        : oneOf(preparedNodesOf(graph, instance));
    if (targets.on.length > 0)
      waiter.wait = statementWait(waiter, {
        kind: 'safe-snapshot',
        what: 'serializable writers to end, for a safe snapshot',
        ...targets,
      });
  }
}

export const SAFE_SNAPSHOT: WaitRule = {
  events: eventsNamed('SafeSnapshot'),
  find: { own: addSafeSnapshotWaits },
  endsOn: 'commit',
  seenBy: [],
};
