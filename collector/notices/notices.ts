import { sessionsOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import { isClientSession, type Node } from '../graph/node.js';
import { commonWait } from './common-wait.js';
import { connectionSlots } from './connection-slots.js';
import { endedDeadlocks } from './ended-deadlocks.js';
import { exhaustedPools } from './exhausted-pools.js';
import { idleTransactions } from './idle-transactions.js';
import { longStatements } from './long-statements.js';
import type { Notice, NoticeCheck, NoticeContext } from './notice.js';
import { serverChanged } from './server-changed.js';

/** The first has the headline. */
const CHECKS: NoticeCheck[] = [
  serverChanged,
  commonWait,
  endedDeadlocks,
  connectionSlots,
  exhaustedPools,
  idleTransactions,
  longStatements,
];

export function noticesOf(
  context: Omit<NoticeContext, 'sessions'>,
  findings: (FindingGraph & { queue?: { holders: Node[] } })[],
): Notice[] {
  const accounted = new Set(
    findings
      .flatMap(({ roots, blocked, queue }) => sessionsOf([...roots, ...blocked, ...(queue?.holders ?? [])]))
      .map(({ id }) => id),
  );
  const sessions = context.graph.processes.filter(
    (node) =>
      !node.owner &&
      node.earlier &&
      node.backend.database &&
      isClientSession(node) &&
      !accounted.has(node.id),
  );
  return CHECKS.flatMap((check) => check({ ...context, sessions }));
}
