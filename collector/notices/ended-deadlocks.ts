import { distinct } from '../../agent/collections.js';
import { namedServerOf } from '../graph/node.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { count, listOf } from '../text/words.js';
import type { EndedDeadlocks, NoticeCheck } from './notice.js';

/** The deadlocks that each server's own detector has ended since the look before, by its counters. */
export function endedDeadlocksIn(graph: WaitGraph): EndedDeadlocks[] {
  return graph.now.instances.flatMap((instance) => {
    const before = graph.earlier(instance)?.deadlocks;
    if (!before) return [];
    return Object.entries(instance.deadlocks ?? {}).flatMap(([database, total]) => {
      // A counter that has gone down was reset.
      const earlier = Object.hasOwn(before, database) ? before[database]! : 0;
      const ended = total < earlier ? total : total - earlier;
      return ended > 0
        ? { server: namedServerOf(instance), database, count: ended, at: graph.now.takenAt }
        : [];
    });
  });
}

/** They come and go between looks, so the counter is all that shows them. */
export const endedDeadlocks: NoticeCheck = ({ recentDeadlocks }) => {
  const total = recentDeadlocks.reduce((sum, ended) => sum + ended.count, 0);
  if (total === 0) return [];
  const databases = listOf(distinct(recentDeadlocks.map(({ database }) => database)));
  return {
    kind: 'ended-deadlocks',
    nodes: [],
    server: recentDeadlocks[0]?.server,
    summary: `The server has ended ${count(total, 'deadlock')} in the last minute, in database ${databases}.`,
    advice:
      "Each failed one statement. The server's log has the statements; taking locks in one order prevents it.",
  };
};
