import { isIdle } from '../../../../agent/observation/types.js';
import { isFrozen, statementWait, type Process } from '../../../graph/node.js';
import { inSameStatement, type WaitGraph } from '../../../graph/wait-graph.js';
import type { WaitRule } from '../../wait-rule.js';
import { gangsOf, greenplumSessions } from '../sessions.js';

/** Readers begin a statement by polling, with no wait event, until their writer has published its snapshot. */
function addWriterWaits(graph: WaitGraph): void {
  for (const session of greenplumSessions(graph)) {
    if (!session.some(isFrozen)) continue;
    for (const [writer, ...readers] of gangsOf(session)) {
      if (!isFrozen(writer)) continue;
      for (const reader of readers.filter((node) => awaitsSnapshot(node, writer))) {
        reader.wait = statementWait(reader, {
          kind: 'shared-snapshot',
          on: [writer],
          what: "its writer's snapshot",
          evidence: 'inferred',
        });
      }
    }
  }
}

function awaitsSnapshot(reader: Process, writer: Process): boolean {
  const [own, other] = [reader.backend, writer.backend];
  if (reader.wait || isIdle(own) || isFrozen(reader) || !inSameStatement(reader)) return false;
  // An interconnect is set up only once there is a snapshot.
  const memory = own.executor?.memory;
  if (memory) return memory.progress !== null && memory.interconnects.length === 0;
  return isIdle(other) && (other.stateChangedAt ?? Infinity) < (own.queryStartedAt ?? 0);
}

export const SHARED_SNAPSHOT: WaitRule = {
  find: { own: addWriterWaits },
  endsOn: 'progress',
  seenBy: ['global detector'],
};
