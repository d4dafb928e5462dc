import { distinct } from '../../agent/collections.js';
import { rulesOf } from '../engines/engines.js';
import { namedServerOf } from '../graph/node.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { count, inDatabases } from '../text/words.js';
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
export const endedDeadlocks: NoticeCheck = ({ graph: { now }, recentDeadlocks }) => {
  const total = recentDeadlocks.reduce((sum, ended) => sum + ended.count, 0);
  if (total === 0) return [];
  const server = recentDeadlocks[0]?.server;
  const where = inDatabases(distinct(recentDeadlocks.map(({ database }) => database)));
  const instance = now.instances.find((one) => one.server === server) ?? now.instances[0]!;
  return {
    kind: 'ended-deadlocks',
    nodes: [],
    server,
    summary: `The server has ended ${count(total, 'deadlock')} in the last minute${where && `,${where}`}.`,
    advice: rulesOf(instance).words.noticeAdvice['ended-deadlocks'],
  };
};
