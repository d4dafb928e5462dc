import { groupBy } from '../../agent/collections.js';
import { programOf } from '../advice/same-client.js';
import { rulesOf } from '../engines/engines.js';
import { takesSlot } from '../graph/connection-slots.js';
import { ageOf, clientHostOf } from '../graph/describe.js';
import type { Process } from '../graph/node.js';
import { count, duration } from '../text/words.js';
import { idlesInTransaction, olderThan, type NoticeCheck } from './notice.js';

/** Fewer than these are more likely forgotten transactions than a pool. */
const SMALLEST_POOL = 3;

/** As a person would know it: "checkout at 10.0.0.5". */
export function clientNameOf(node: Process): string {
  const { application, user, client } = node.backend;
  const host = client === null ? 'local' : clientHostOf(node);
  return `${application || `user ${user}`}${host === 'local' ? '' : ` at ${host}`}`;
}

/** A pool inside an application queues where no server can see it. All that shows is that none of its connections is free. */
export const exhaustedPools: NoticeCheck = ({ graph, sessions, stuckAfterMillis }) => {
  // A pool that we see speaks for itself, and each shell is a client of its own.
  const candidates = sessions
    .filter(idlesInTransaction)
    .filter(
      ({ backend, pooled, instance }) => !pooled && backend.application !== rulesOf(instance).words.shell,
    );
  const idle = new Set(olderThan(stuckAfterMillis, candidates, ({ backend }) => backend.stateChangedAt));
  if (idle.size < SMALLEST_POOL) return [];
  const clients = groupBy(
    graph.processes.filter(({ backend, owner }) => !owner && takesSlot(backend)),
    (node) => `${node.instance.server} ${node.backend.database} ${programOf(node)}`,
  );
  const full = [...clients.values()]
    .filter((own) => own.length >= SMALLEST_POOL && own.every((node) => idle.has(node)))
    .sort((a, b) => b.length - a.length);
  const [worst] = full;
  if (!worst) return [];
  const millis = Math.min(...worst.map((node) => ageOf(node, node.backend.stateChangedAt)!));
  const others = full.length > 1 ? ` The same goes for ${count(full.length - 1, 'other client')}.` : '';
  return {
    kind: 'pool-exhausted',
    nodes: full.flat(),
    summary: `All ${worst.length} sessions of ${clientNameOf(worst[0])} have idled in transactions for ${duration(millis)}, so its pool may be exhausted.${others}`,
    advice: `If each transaction waits for a second connection, the application has deadlocked itself: terminate one session to let the others go on, and have each request use one connection. ${rulesOf(worst[0].instance).words.noticeAdvice['pool-exhausted']}`,
  };
};
