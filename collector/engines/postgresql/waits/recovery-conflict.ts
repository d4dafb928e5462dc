import { groupBy } from '../../../../agent/collections.js';
import type { Instance } from '../../../../agent/observation/types.js';
import { oneOf, waitingFor } from '../../../graph/lasting.js';
import { statementWait, type Process } from '../../../graph/node.js';
import { inSameTransaction, type WaitGraph } from '../../../graph/wait-graph.js';
import { eventsNamed } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';
import { FEEDBACK } from '../prevention/replay.js';
import { settingFor } from '../prevention/settings.js';

/** The startup process has no statement to tell one conflict from the next, but its position does. */
export const replayHasStalled = (graph: WaitGraph, instance: Instance): boolean =>
  instance.replication?.position === graph.earlier(instance)?.replication?.position;

/** Transaction ids wrap around. */
const byAge = (a: Process, b: Process): number => (a.backend.xmin! - b.backend.xmin!) | 0;

/** Replay on a standby waits for the queries that it would break. Conflicts over locks and pins have their own rules. */
function addRecoveryConflicts(graph: WaitGraph): void {
  for (const startup of waitingFor(graph, 'recovery-conflict')) {
    if (!replayHasStalled(graph, startup.instance)) continue;
    const sessions = graph
      .processesOf(startup.instance)
      .filter(({ backend, owner }) => !owner && backend.database && backend.transactionStartedAt !== null)
      .filter(inSameTransaction);
    const overRows = startup.backend.waitEvent.name === 'RecoveryConflictSnapshot';
    const targets = overRows ? oldestSnapshots(sessions) : { on: sessions, evidence: 'inferred' as const };
    if (targets.on.length === 0) continue;
    startup.wait = statementWait(startup, {
      kind: 'recovery-conflict',
      what: overRows
        ? 'the end of a snapshot that needs rows which the primary has removed'
        : 'open transactions to end, to drop a tablespace',
      signature: `conflict ${startup.instance.replication?.position}`,
      ...targets,
    });
  }
}

/** Which rows go, and in which database, is not shown. But if any snapshot there needs them, the oldest does. */
function oldestSnapshots(sessions: Process[]): ReturnType<typeof oneOf> {
  const readers = sessions.filter(({ backend }) => backend.xmin !== undefined).sort(byAge);
  const oldest = [...groupBy(readers, ({ backend }) => backend.database).values()].map((same) =>
    same.filter((node) => byAge(node, same[0]) === 0),
  );
  return oldest.length === 1 ? { on: oldest[0]!, needs: 'all', evidence: 'inferred' } : oneOf(oldest.flat());
}

export const RECOVERY_CONFLICT: WaitRule = {
  events: eventsNamed('RecoveryConflictSnapshot RecoveryConflictTablespace'),
  find: { own: addRecoveryConflicts },
  preventWait: ({ blocked }) =>
    blocked.some(
      (node) =>
        node.backend?.waitEvent?.name === 'RecoveryConflictSnapshot' &&
        !settingFor(node, 'hot_standby_feedback')?.value,
    )
      ? [FEEDBACK]
      : [],
  endsOn: 'commit',
  seenBy: [],
};
