import { largest } from '../../agent/collections.js';
import { isIdle } from '../../agent/observation/types.js';
import { holdsAdvisoryLock, subjectOf, timeInQueue, wantedKindOf } from '../engines/locks.js';
import { locksOf, objectKeyOf, wantedLock, wantedOn } from '../graph/claims.js';
import { ageOf, sessionsOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import { isFrozen, isProcess, isWaiter, type Node, type Timing, type Waiting } from '../graph/node.js';
import { CONTENDED_MILLIS, FIRM_MILLIS, hadWaited, hasStatementOf, isLockWaiter } from '../graph/queues.js';
import { reachable } from '../graph/reduce.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import type { QueueMemory } from './contention.js';
import { mayHaveRetaken, possibleTurnOf } from './doubts.js';

/** One or two old statements behind a new holder may have been busy until now, or have seen one hand-over. */
const WAITERS_THAT_SHOW_TURNOVER = 3;
const REMEMBERED_MILLIS = 600_000;
/** How long a finding outlasts waiters that have come back before: twice their longest pause, within these bounds. */
const PAUSE_MILLIS = { least: 3000, most: 60_000 };

export interface Age {
  lastedMillis: number;
  timing: Timing;
}

/** What is known of one root, for as long as it keeps what it holds. */
interface KnownRoot {
  root: Node;
  since: number;
  timing: Timing;
  /** Its queue was there before its turn. */
  inheritedQueue: boolean;
  /** Until then it may yet prove to be one of many who take turns. */
  doubtfulUntil: number;
  awaitedAt: number;
  /** Set once all its waiters have been replaced by others: the longest time with none. */
  pauseMillis?: number;
}

interface RootAssessment extends Age {
  /** `turning`: the roots are only the present holders of a queue that moves. `brief`: nothing shows that they stay in the way. */
  kind: 'firm' | 'turning' | 'brief';
  /** How long the root that has done nothing for longest has been idle or prepared. */
  restingMillis: number;
  isRetried: boolean;
  isDoubtful: boolean;
}

export const restingMillisOf = (root: Node): number =>
  ageOf(
    root,
    root.backend && isIdle(root.backend) ? root.backend.stateChangedAt : root.prepared?.preparedAt,
  ) ?? 0;

/** Ages a `blocked` finding by its roots, whose waiters may time out, retry or be replaced. */
export class RootMemory {
  private readonly known = new Map<string, KnownRoot>();

  constructor(
    private readonly stuckAfterMillis: number,
    private readonly queues: QueueMemory,
  ) {}

  /** Forgets the roots that have let go. Call it once for each look, first. */
  begin(graph: WaitGraph): void {
    for (const [id, { root, awaitedAt }] of this.known)
      if (!stillHolds(root, graph.node(id), graph) || graph.now.takenAt - awaitedAt > REMEMBERED_MILLIS)
        this.known.delete(id);
  }

  /** `isEarly`: too few looks have been taken to have seen a turn begin. */
  assess(graph: WaitGraph, finding: FindingGraph, isEarly: boolean): RootAssessment {
    const now = graph.now.takenAt;
    const longest = longestWait(finding.blocked);
    const restingMillis = largest(finding.roots.map(restingMillisOf));
    const holders = finding.roots.filter((root) => !root.passingHolders);
    const isKnown = holders.some((root) => this.known.has(root.id) || wasAwaited(graph, root, finding));
    const known = holders.map((root) =>
      isHolder(root, finding) ? this.follow(graph, root, finding, longest, isEarly) : undefined,
    );
    const isTurning = known.every((root) => root?.inheritedQueue && now - root.since < FIRM_MILLIS);
    const hasLastingWaiter = finding.blocked.some((node) => isWaiter(node) && !node.wait.passing);
    const [oldest] = known
      .map((root): Age => {
        if (!root || (!root.inheritedQueue && longest.lastedMillis >= now - root.since)) return longest;
        return { lastedMillis: now - root.since, timing: root.timing };
      })
      .sort((a, b) => b.lastedMillis - a.lastedMillis);
    return {
      ...(oldest ?? longest),
      kind: isTurning
        ? 'turning'
        : hasLastingWaiter || isKnown || restingMillis >= this.stuckAfterMillis
          ? 'firm'
          : 'brief',
      restingMillis,
      isRetried: known.some((root) => root?.pauseMillis !== undefined),
      isDoubtful: !isTurning && known.every((root) => root && now < root.doubtfulUntil),
    };
  }

  /** Whether a root that nobody waits for at this instant can expect its waiters back. */
  expectsWaiters({ id }: Node, now: number): boolean {
    const root = this.known.get(id);
    if (root?.pauseMillis === undefined) return false;
    return (
      now - root.awaitedAt <= Math.min(PAUSE_MILLIS.most, Math.max(PAUSE_MILLIS.least, 2 * root.pauseMillis))
    );
  }

  private follow(
    graph: WaitGraph,
    root: Node,
    finding: FindingGraph,
    longest: Age,
    isEarly: boolean,
  ): KnownRoot {
    const now = graph.now.takenAt;
    const waiters = directWaiters(root, finding);
    const isAllNew = waiters.length > 0 && waiters.every(({ wait }) => wait.passing);
    const known = this.known.get(root.id);
    const queue = this.queues.queueOf(root, waiters, now);
    const isNewTurn = queue !== undefined && mayHaveRetaken(root, waiters);
    if (known && !isNewTurn) {
      if (isAllNew) known.pauseMillis = Math.max(known.pauseMillis ?? 0, now - known.awaitedAt);
      return Object.assign(known, { root, awaitedAt: now });
    }
    const isKnownTurn = (isNewTurn || queue?.isContended) && !isFrozen(root);
    const turnMillis = isKnownTurn ? (isNewTurn ? 0 : graph.gapMillis) : turnOf(graph, root, waiters);
    const inheritedQueue = isKnownTurn || hasOlderQueue(finding, waiters, turnMillis);
    const possibleTurn = isEarly
      ? possibleTurnOf(root, waiters, finding.blocked.filter(isLockWaiter))
      : undefined;
    const first: KnownRoot = {
      root,
      since: now - (inheritedQueue ? Math.max(turnMillis, restingMillisOf(root)) : longest.lastedMillis),
      timing: isKnownTurn ? 'at least' : inheritedQueue ? 'up to' : longest.timing,
      inheritedQueue,
      doubtfulUntil: now + Math.min(FIRM_MILLIS, this.stuckAfterMillis) - (possibleTurn ?? Infinity),
      awaitedAt: now,
      ...(isAllNew && !isNewTurn && wasAwaited(graph, root, finding) && { pauseMillis: 0 }),
    };
    this.known.set(root.id, first);
    return first;
  }
}

/** Whether enough of the statements in its queue are older than its turn. */
function hasOlderQueue(finding: FindingGraph, waiters: Waiting[], turnMillis: number): boolean {
  const subjects = new Set(waiters.map((node) => subjectOf(node)?.name));
  const isOlder = (millis: number): boolean => millis >= turnMillis + CONTENDED_MILLIS / 2;
  const direct = new Set(waiters);
  // One who has waited for the same transaction all this time, and all behind it, have seen no hand-over.
  // Where the server does not date waits, that may be anyone who waits for a transaction other than the root's.
  const unserved = reachable(
    finding.blocked.filter(
      (node) =>
        wantedKindOf(node) === 'transaction' &&
        (node.wait.timing === 'exact' ? isOlder(node.wait.waitedMillis ?? 0) : !direct.has(node)),
    ),
    (node) => finding.behind.get(node) ?? [],
  );
  const older = finding.blocked.filter(
    (node) =>
      isLockWaiter(node) &&
      !unserved.has(node) &&
      isOlder(timeInQueue(node).millis) &&
      subjects.has(subjectOf(node)?.name),
  );
  return sessionsOf(older).length >= WAITERS_THAT_SHOW_TURNOVER;
}

export function longestWait(nodes: Waiting[]): Age {
  const [wait] = nodes
    .filter(isWaiter)
    .map((node) => node.wait)
    .sort((a, b) => (b.waitedMillis ?? 0) - (a.waitedMillis ?? 0));
  return { lastedMillis: wait?.waitedMillis ?? 0, timing: wait?.timing ?? 'at least' };
}

/** The root and those of its own processes that only keep its locks. */
const partsOf = (root: Node, { behind }: FindingGraph): Node[] => [
  root,
  ...(behind.get(root) ?? []).filter(({ wait }) => wait.atRest),
];

const directWaiters = (root: Node, finding: FindingGraph): Waiting[] =>
  partsOf(root, finding)
    .flatMap((part) => finding.behind.get(part) ?? [])
    .filter(isLockWaiter);

const isHolder = (root: Node, finding: FindingGraph): boolean =>
  partsOf(root, finding).some(({ contended }) => contended);

const wantedBefore = (graph: WaitGraph): Set<string> =>
  wantedOn(graph.now.instances.flatMap((instance) => graph.earlier(instance) ?? []));

const wasAwaited = (graph: WaitGraph, root: Node, finding: FindingGraph): boolean =>
  partsOf(root, finding).some(({ instance, contended = [] }) =>
    contended.some((lock) => graph.derive(wantedBefore).has(objectKeyOf(instance, lock))),
  );

function stillHolds(then: Node, now: Node | undefined, graph: WaitGraph): boolean {
  if (then.prepared)
    return graph.now.instances.some(
      ({ server, prepared }) =>
        server === then.instance.server && prepared.some(({ xid }) => xid === then.prepared?.xid),
    );
  // While it waits for a lock itself, it is a link in someone else's chain.
  if (!now?.backend || now.wait || now.backend.startedAt !== then.backend?.startedAt) return false;
  if (!holdsAdvisoryLock(then) && now.backend.transactionStartedAt !== then.backend.transactionStartedAt)
    return false;
  const own = (then.contended ?? []).filter(({ pid }) => pid === now.backend?.pid);
  return (
    own.length === 0 ||
    locksOf(now).some(({ tag, granted }) => granted && own.some((lock) => lock.tag === tag))
  );
}

/** For how long, at most, a holder can have been at the head of its queue. */
function turnOf(graph: WaitGraph, root: Node, waiters: Waiting[]): number {
  if (!isProcess(root) || isFrozen(root)) return Infinity;
  const { backend } = root;
  if (hadWaited(root)) return graph.gapMillis;
  const bounds = holdsAdvisoryLock(root) ? [] : [ageOf(root, backend.transactionStartedAt)];
  // A wait for a transaction begins when that transaction takes the row.
  const isDated = (waiter: Node): boolean =>
    wantedKindOf(waiter) === 'transaction' && wantedLock(waiter)?.waitStartedAt !== null;
  if (waiters.length > 0 && waiters.every(isDated)) {
    bounds.push(largest(waiters.map(({ wait }) => wait.waitedMillis ?? 0)));
  } else if (isIdle(backend) && backend.stateChangedAt! - backend.queryStartedAt! >= CONTENDED_MILLIS) {
    // It has just come through the same queue, with the same statement.
    if (hasStatementOf(root, waiters[0] ?? root)) bounds.push(restingMillisOf(root));
  }
  // That wait also begins when the first in line gives up. But nobody takes a row while idle.
  return Math.max(restingMillisOf(root), Math.min(...bounds.map((millis) => millis ?? Infinity)));
}
