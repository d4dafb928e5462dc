import type { Node } from '../../../../graph/node.js';
import { isLockWaiter } from '../../../../graph/queues.js';
import type { WaitGraph } from '../../../../graph/wait-graph.js';
import { postgresRulesOf } from '../../../engines.js';
import { EventTable } from '../../../events.js';
import { LOCK_QUEUE } from '../../../locks.js';
import type { WaitRule } from '../../../wait-rule.js';
import { causeOfLockWait } from '../../causes.js';
import {
  preventLockCycle,
  preventLockWaits,
  typicalWaiters,
  type StatementLocks,
} from '../../prevention/lock-waits.js';
import { preventReplayedLock } from '../../prevention/replay.js';
import { POSTGRESQL } from '../../rules.js';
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

function statementLocksOf(nodes: Node[]): StatementLocks {
  const waiter = nodes.find(isLockWaiter);
  return ((waiter && postgresRulesOf(waiter.instance)) ?? POSTGRESQL).statementLocks;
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
  causes: (waiters) => typicalWaiters(waiters).flatMap((waiter) => causeOfLockWait(waiter) ?? []),
  preventDeadlock: (deadlock, graph) => preventLockCycle(statementLocksOf(deadlock.cycle), graph, deadlock),
  preventWait: (finding, graph) => [
    ...preventReplayedLock(graph, finding),
    ...preventLockWaits(statementLocksOf(finding.blocked), graph, finding.blocked),
  ],
  endsOn: 'commit',
  seenBy: ['local detector', 'global detector'],
};
