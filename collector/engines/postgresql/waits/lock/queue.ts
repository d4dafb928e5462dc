import { distinct, groupBy } from '../../../../../agent/collections.js';
import type { Instance, Lock } from '../../../../../agent/observation/types.js';
import { allExcept } from '../../../../graph/all-except.js';
import { byArrival } from '../../../../graph/lock-owners.js';
import { ownerOf, statementWait, type Node, type Wait } from '../../../../graph/node.js';
import type { WaitGraph } from '../../../../graph/wait-graph.js';
import { conflictingModes, conflicts } from '../../lock-modes.js';
import { isOwnIdentity } from '../../locks.js';

export interface Claim {
  lock: Lock;
  node: Node;
  /** Claims of one locker never conflict: a parallel query, or a distributed session. */
  locker: string;
  object: string;
  /** Both looks have it. */
  isSteady: boolean;
}

export interface ContendedLock {
  tag: string;
  type: string;
  instance: Instance;
  /** Those that both looks have. */
  holders: Claim[];
  waiters: Claim[];
  /** The waiters that only the last look has. */
  arrivals: Claim[];
  presentHolders: Node[];
}

/** Of the waiters in one mode, this many at each end of the queue are worth a question to the server. */
const CONFIRMED_PER_END = 2;

const modeOf = (claim: Claim): string => claim.lock.mode;

/**
 * The waits that stood still are worked out on their own, since only they may make a deadlock. The others are then
 * placed among them, so that a holder is blamed even if its waiters keep changing.
 */
export function addLockQueue(graph: WaitGraph, contended: ContendedLock): void {
  addWaits(graph, contended, false);
  const { waiters, arrivals } = contended;
  if (arrivals.length > 0) addWaits(graph, { ...contended, waiters: [...waiters, ...arrivals] }, true);
}

/** A waiter needs every conflicting holder gone, and every conflicting waiter ahead of it. */
function addWaits(graph: WaitGraph, contended: ContendedLock, isPassing: boolean): void {
  const { tag, instance, holders, waiters } = contended;
  const waitersByMode = groupBy(waiters, modeOf);
  const wantedModes = [...waitersByMode.keys()];
  const blocking = holders.filter((holder) => wantedModes.some((mode) => conflicts(mode, modeOf(holder))));
  const holdersByMode = new Map(
    [...groupBy(blocking, modeOf)].map(([mode, claims]) => {
      const [key, label] = [`holders/${tag}/${mode}`, `holders of ${mode} on ${claims[0].lock.object}`];
      return [mode, allExcept(graph, instance, { key, label, needs: 'all' }, claims)];
    }),
  );
  const holdersFor = new Map(
    waiters.map((waiter) => [
      waiter,
      distinct(
        conflictingModes(modeOf(waiter)).flatMap((mode) => holdersByMode.get(mode)?.(waiter.locker) ?? []),
      ),
    ]),
  );
  // Nobody has held it through both looks: it is being handed on.
  if (![...holdersFor.values()].some((nodes) => nodes.length > 0)) return;
  for (const { node, lock } of blocking)
    if (!node.contended?.includes(lock)) (node.contended ??= []).push(lock);

  const guessed = guessWaitersAhead(
    graph,
    contended,
    isPassing ? 'arrivals' : 'queue',
    (waiter) => holdersFor.get(waiter)!.length > 0,
  );
  for (const [mode, sameMode] of waitersByMode) {
    const rivals = conflictingModes(mode).flatMap((other) => waitersByMode.get(other) ?? []);
    // The order matters to the roots only if a rival waits for a holder that this mode does not.
    const orderMatters =
      rivals.length > 0 && [...holdersByMode.keys()].some((held) => !conflicts(mode, held));
    for (const [index, waiter] of sameMode.sort(byArrival).entries()) {
      if (waiter.node.wait) continue;
      const direct = holdersFor.get(waiter)!;
      const answer = answerAbout(graph, contended, waiter);
      const ahead = answer ? rivalsNamed(rivals, answer, waiter) : guessed.get(waiter)!;
      const on = distinct([...direct, ...ahead]);
      if (on.length === 0) continue;
      // With no holder in its way and a single rival, nothing else could keep it waiting.
      const certain = answer !== undefined || (direct.length === 0 && rivals.length === 1);
      const atAnEnd = index < CONFIRMED_PER_END || index >= sameMode.length - CONFIRMED_PER_END;
      waiter.node.wait = lockWait(waiter, {
        kind: 'lock',
        on,
        evidence: certain || direct.length > 0 ? 'observed' : 'inferred',
        queue: {
          holders: direct,
          ahead,
          certain,
          worthConfirming: !isPassing && !certain && orderMatters && atAnEnd,
        },
        ...(isPassing && { passing: true }),
      });
    }
  }
}

export function lockWait(
  { node, lock, object, isSteady }: Claim,
  fields: Pick<Wait, 'kind' | 'on'> & Partial<Wait>,
): Wait {
  const isTransaction = object === lock.object && isOwnIdentity(lock);
  const isRow = lock.type === 'tuple' || object !== lock.object;
  const timing = lock.waitStartedAt !== null && {
    waitedMillis: Math.max(0, node.instance.clock - lock.waitStartedAt),
    timing: 'exact' as const,
  };
  return statementWait(node, {
    what: isRow ? object : isTransaction ? `the end of ${object}` : `${lock.mode} on ${object}`,
    object: isTransaction ? undefined : object,
    // It may have only just begun, however old its statement is.
    ...(!isSteady && { waitedMillis: 0, timing: 'at least' }),
    ...timing,
    ...fields,
  });
}

/** The server is asked after the look. An answer that has none of the holders in the way is about a later wait. */
function answerAbout(
  graph: WaitGraph,
  { instance, holders }: ContendedLock,
  waiter: Claim,
): number[] | undefined {
  const answer = instance.blockers[waiter.lock.pid!];
  if (!answer) return undefined;
  const inTheWay = holders
    .filter((holder) => holder.locker !== waiter.locker && conflicts(modeOf(waiter), modeOf(holder)))
    .map(({ lock: { pid } }) =>
      pid === null ? 0 : (graph.process(instance, pid)?.backend?.leaderPid ?? pid),
    );
  return inTheWay.length === 0 || inTheWay.some((pid) => answer.includes(pid)) ? answer : undefined;
}

/** pg_blocking_pids names a parallel worker by its leader. */
function rivalsNamed(rivals: Claim[], pids: number[], waiter: Claim): Node[] {
  const named = new Set<number | undefined>(pids);
  const pidOf = ({ node }: Claim): number | undefined =>
    (node.backend?.leaderPid ? ownerOf(node) : node).backend?.pid;
  return rivals
    .filter((rival) => rival.locker !== waiter.locker && named.has(pidOf(rival)))
    .map((rival) => rival.node);
}

/** One running group per mode stands for all who came earlier, so a queue of N costs N edges, not N². */
function guessWaitersAhead(
  graph: WaitGraph,
  contended: ContendedLock,
  groupKey: string,
  hasHolderInWay: (waiter: Claim) => boolean,
): Map<Claim, Node[]> {
  const guessed = new Map<Claim, Node[]>();
  const earlier = new Map<string, Node>();
  const earlierForLocker = new Map<string, Map<string, Node>>();
  const place = (waiter: Claim, mayBeFirst: boolean): boolean => {
    const before = earlierForLocker.get(waiter.locker) ?? new Map(earlier);
    const ahead = conflictingModes(modeOf(waiter)).flatMap((mode) => before.get(mode) ?? []);
    if (ahead.length === 0 && !mayBeFirst) return false;
    guessed.set(waiter, ahead);
    earlierForLocker.set(waiter.locker, before);
    const last = earlier.get(modeOf(waiter));
    const label = `earlier waiters for ${modeOf(waiter)} on ${waiter.lock.object}`;
    const key = `${groupKey}/${waiter.lock.pid}`;
    const group = last && graph.group(contended.instance, key, label, 'all', () => [last, waiter.node]);
    earlier.set(modeOf(waiter), group ?? waiter.node);
    return true;
  };
  // One that nothing seems to block must have joined later than its times suggest.
  const misplaced = queueOrder(contended).filter((waiter) => !place(waiter, hasHolderInWay(waiter)));
  for (const waiter of misplaced) place(waiter, true);
  return guessed;
}

/** Arrival order, except that a holder goes just ahead of the first waiter that it blocks. */
function queueOrder({ holders, waiters }: ContendedLock): Claim[] {
  const held = groupBy(holders, (holder) => holder.locker);
  const firstPlace = new Map<string, number>();
  const placed = waiters.toSorted(byArrival).map((waiter, index) => {
    const blocked = (held.get(waiter.locker) ?? []).flatMap((holder) => conflictingModes(modeOf(holder)));
    const place = Math.min(
      index,
      ...blocked.map((mode) => (firstPlace.get(mode) ?? Infinity) - 1 / (index + 2)),
    );
    firstPlace.set(modeOf(waiter), Math.min(place, firstPlace.get(modeOf(waiter)) ?? Infinity));
    return { waiter, place };
  });
  return placed.sort((a, b) => a.place - b.place).map(({ waiter }) => waiter);
}
