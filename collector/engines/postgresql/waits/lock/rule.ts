import type { WaitGraph } from '../../../../graph/wait-graph.js';
import { postgresRulesOf } from '../../../engines.js';
import { EventTable } from '../../../events.js';
import { LOCK_QUEUE } from '../../../locks.js';
import type { WaitRule } from '../../../wait-rule.js';
import { contendedLocks } from './contended.js';
import { addLaterWaits } from './in-turn.js';
import { addMovingQueues } from './moving-queues.js';
import { addNamedBlockers } from './named-blockers.js';
import { addLockQueue } from './queue.js';
import { addTitleWaits } from './titles.js';

function addLockWaits(graph: WaitGraph): void {
  for (const contended of graph.derive(contendedLocks))
    if (!postgresRulesOf(contended.instance)?.otherLockTypes.includes(contended.type))
      addLockQueue(graph, contended);
  for (const instance of graph.now.instances) addTitleWaits(graph, instance);
}

export const LOCK: WaitRule = {
  events: new EventTable({}, { Lock: true }),
  find: {
    own: addLockWaits,
    last(graph) {
      addLaterWaits(graph);
      addNamedBlockers(graph);
      addMovingQueues(graph);
    },
  },
  queue: LOCK_QUEUE,
  endsOn: 'commit',
  seenBy: ['local detector', 'global detector'],
};
