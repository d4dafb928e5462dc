import { oneOf, waitingFor } from '../../../graph/lasting.js';
import { statementWait } from '../../../graph/node.js';
import type { WaitGraph } from '../../../graph/wait-graph.js';
import { eventsNamed } from '../../events.js';
import type { WaitRule } from '../../wait-rule.js';

/** The workers of a subscription wait for each other. It matters only when one of them is held up. */
function addSubscriptionWaits(graph: WaitGraph): void {
  for (const waiter of waitingFor(graph, 'subscription')) {
    const subscribers = waiter.instance.replication?.subscribers ?? [];
    const own = subscribers.find(({ pid }) => pid === waiter.backend.pid)?.subscription;
    const others = subscribers
      .filter(({ subscription }) => subscription === own)
      .flatMap(({ pid }) => graph.process(waiter.instance, pid) ?? [])
      // They hand over to each other with timed sleeps, so two that both show the event are no cycle.
      .filter(({ backend }) => backend.waitEvent?.name !== waiter.backend.waitEvent.name);
    if (others.some(({ wait, activity }) => wait || activity === 'stopped'))
      waiter.wait = statementWait(waiter, {
        kind: 'subscription',
        what: 'another worker of its subscription',
        ...oneOf(others),
      });
  }
}

export const SUBSCRIPTION: WaitRule = {
  events: eventsNamed('LogicalSyncStateChange LogicalApplySendData LogicalParallelApplyStateChange'),
  find: { own: addSubscriptionWaits },
  endsOn: 'progress',
  seenBy: [],
};
