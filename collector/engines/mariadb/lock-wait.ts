/** A wait for any of MariaDB's locks: InnoDB's, and the metadata locks above it. */
import { distinct, groupBy } from '../../../agent/collections.js';
import { isInnodbLock } from '../../../agent/engines/mariadb/lock-object.js';
import { howToListHolders } from '../../../agent/engines/mariadb/plugin.js';
import { wantedLock } from '../../graph/claims.js';
import { fullLabel, sessionsOf, waitClause } from '../../graph/describe.js';
import { everyEdge } from '../../graph/findings.js';
import {
  hasWait,
  isGroup,
  isProcess,
  targetsOf,
  type Node,
  type Wait,
  type Waiting,
} from '../../graph/node.js';
import { deadlocks, reachable } from '../../graph/reduce.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { count, listOf } from '../../text/words.js';
import { LOCK_QUEUE } from '../locks.js';
import type { WaitRule } from '../wait-rule.js';
import { LockQueue, unseenHolder } from './lock-queue.js';
import { addLoggedWaits, aftermath } from './logged-deadlocks.js';
import { preventDeadlock, preventWait } from './prevention.js';

function addLockWaits(graph: WaitGraph): void {
  for (const instance of graph.now.instances.filter(({ mariadb }) => mariadb)) {
    const before = graph.earlier(instance);
    if (!before) continue;
    for (const locks of groupBy(instance.locks, ({ tag }) => tag).values())
      if (locks.some(({ granted }) => !granted)) new LockQueue(graph, instance, before, locks).addWaits();
    openInferredCycles(graph, graph.processesOf(instance).filter(hasWait));
  }
}

const LIST_ROW_LOCKS =
  'run SET GLOBAL innodb_status_output_locks = ON; SHOW ENGINE INNODB STATUS; which lists the first locks of each transaction';

const isGuess = (node: Node): node is Waiting => node.wait?.evidence === 'inferred';
/** Beside a holder that is certain, the guess at another is a group of its own. */
const guessOf = (node: Waiting): Waiting | undefined => [node, ...node.wait.on.filter(isGroup)].find(isGuess);

/** An inferred wait never makes a deadlock. It is left to an unseen holder, and says who seems to have the lock. */
function openInferredCycles(graph: WaitGraph, waiters: Waiting[]): void {
  while (waiters.some(guessOf)) {
    const inCycles = new Set(
      deadlocks(reachable<Node>(waiters, targetsOf), everyEdge, isGroup).flatMap(({ members }) => members),
    );
    const members = waiters.filter((node) => inCycles.has(node) && inCycles.has(guessOf(node)!));
    if (members.length === 0) return;
    // Who is queued behind whom is the safer guess.
    const forHolders = members.filter(({ wait }) => wait.queue?.holders.length !== 0);
    for (const node of forHolders.length > 0 ? forHolders : members) {
      const [guess, wanted] = [guessOf(node)!, wantedLock(node)!];
      const advice = isInnodbLock(wanted) ? `To see who holds it, ${LIST_ROW_LOCKS}` : undefined;
      const { on, candidates, queue } = guess.wait;
      const certain = guess === node ? [] : node.wait.on.filter((target) => target !== guess);
      node.wait = {
        ...node.wait,
        ...{ candidates: undefined, enough: undefined, queue: guess === node ? undefined : node.wait.queue },
        needs: 'all',
        on: [unseenHolder(graph, node.instance, wanted, advice), ...certain],
        detail: `which ${candidates ? 'one of ' : ''}${listOf(on.map(({ label }) => label))} seems to ${queue?.holders.length === 0 ? 'be ahead for' : 'hold'}`,
      };
    }
  }
}

const CAUSES: Record<string, string> = {
  gap: 'An insert waits for whoever has locked the range that its row falls into, as a locking read, UPDATE or DELETE does under REPEATABLE READ.',
  'unique key':
    'An insert waits to see whether another transaction keeps the same unique key, or the row that a foreign key needs.',
};

const isForGuessedHolder = ({ candidates, evidence, queue, on }: Wait): boolean =>
  Boolean(candidates) || (evidence === 'inferred' && !queue && on.some(isProcess));

function howToCheckHolder(waiter: Waiting): string | null {
  const { instance } = waiter;
  const [guess, wanted] = [guessOf(waiter), wantedLock(waiter)];
  if (!guess || !isForGuessedHolder(guess.wait)) return null;
  if (wanted && isInnodbLock(wanted))
    return `InnoDB does not name a holder that has only read. Before you end anyone, ${LIST_ROW_LOCKS}.`;
  return instance.mariadb?.listsHolders === false
    ? `The server does not name the holder. Before you end anyone, ${howToListHolders(instance.locks)}.`
    : null;
}

export const MARIADB_LOCK: WaitRule = {
  find: { own: addLockWaits, traced: addLoggedWaits },
  aftermath,
  endsOn: 'commit',
  seenBy: ['local detector'],
  queue: LOCK_QUEUE,
  cure: (root, isSuspect) => (isSuspect || root.kind === 'unknown' ? 'none' : 'holder'),
  causes: (waiters) =>
    distinct(waiters.map((node) => wantedLock(node)?.type ?? '')).flatMap((type) => CAUSES[type] ?? []),
  preventDeadlock,
  preventWait,
  describeBlocking({ roots, blocked }, waiter) {
    if (roots[0]?.kind !== 'unknown') return null;
    const { length } = sessionsOf(blocked);
    return waiter.wait.detail
      ? `${count(length, 'session')} may be in a deadlock that MariaDB will not detect: ${fullLabel(waiter)} ${waitClause(waiter)} (inferred)`
      : `${fullLabel(waiter)} ${waitClause(waiter)}, whose holder cannot be seen${length > 1 ? `; ${length} sessions wait in all` : ''}`;
  },
  hint: howToCheckHolder,
};
