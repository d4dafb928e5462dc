import { sessionsOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import { preparedNodesOf } from '../graph/lock-owners.js';
import { hasDatabaseOrClient, isClientSession, type Node } from '../graph/node.js';
import { CommonWait } from './common-wait.js';
import { connectionSlots } from './connection-slots.js';
import { degradedCluster } from './degraded-cluster.js';
import { endedDeadlocks } from './ended-deadlocks.js';
import { exhaustedPools } from './exhausted-pools.js';
import { HeldBackVacuum } from './held-back-vacuum.js';
import { idleTransactions } from './idle-transactions.js';
import { longStatements } from './long-statements.js';
import type { Notice, NoticeContext, RememberingCheck } from './notice.js';
import { RetryStorm } from './retry-storm.js';
import { serverChanged } from './server-changed.js';

/** The first that is given has the headline. */
export const NOTICE_KINDS = [
  'server-changed',
  'common-wait',
  'retry-storm',
  'ended-deadlocks',
  'connection-slots',
  'pool-exhausted',
  'degraded-cluster',
  'held-back-vacuum',
  'idle-transaction',
  'long-statement',
];

/** Each session stands alone in these, so those that are expected make a notice of their own. */
const OF_EACH_SESSION = [idleTransactions, longStatements];
/** These harm others, whoever causes them. */
const OF_THE_SERVER = [serverChanged, endedDeadlocks, connectionSlots, degradedCluster];

export class NoticeWriter {
  private readonly remembering: RememberingCheck[] = [
    new CommonWait(),
    new RetryStorm(),
    new HeldBackVacuum(),
  ];

  constructor(private readonly isExpected: (node: Node) => boolean) {}

  get isInDoubt(): boolean {
    return this.remembering.some(({ isInDoubt }) => isInDoubt);
  }

  /** Those that are expected come last. */
  next(
    facts: Omit<NoticeContext, 'sessions' | 'prepared'>,
    findings: (FindingGraph & { queue?: { holders: Node[] } })[],
  ): Notice[] {
    const { graph } = facts;
    const accounted = new Set(
      findings
        .flatMap(({ roots, blocked, queue }) => sessionsOf([...roots, ...blocked, ...(queue?.holders ?? [])]))
        .map(({ id }) => id),
    );
    const sessions = graph.processes.filter(
      (node) =>
        !node.owner &&
        node.earlier &&
        hasDatabaseOrClient(node) &&
        isClientSession(node) &&
        !accounted.has(node.id),
    );
    const prepared = graph.now.instances
      .flatMap((instance) => preparedNodesOf(graph, instance))
      .filter(({ contended }) => !contended);
    const context = { ...facts, sessions, prepared };
    const among = (isExpected: boolean): NoticeContext => {
      const fits = (node: Node): boolean => this.isExpected(node) === isExpected;
      return { ...facts, sessions: sessions.filter(fits), prepared: prepared.filter(fits) };
    };
    const ofSessions = [
      ...[among(false), among(true)].flatMap((some) => OF_EACH_SESSION.flatMap((check) => check(some))),
      ...this.remembering.flatMap((check) => check.next(context)),
      ...[exhaustedPools(context)].flat(),
    ].map((notice): Notice =>
      notice.nodes.length > 0 && notice.nodes.every(this.isExpected) ? { ...notice, expected: true } : notice,
    );
    const rank = ({ kind, expected }: Notice): number =>
      NOTICE_KINDS.indexOf(kind) + (expected ? NOTICE_KINDS.length : 0);
    return [...OF_THE_SERVER.flatMap((check) => check(context)), ...ofSessions].sort(
      (a, b) => rank(a) - rank(b),
    );
  }
}
