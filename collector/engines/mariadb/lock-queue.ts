/** Gives each waiter for one lock its wait: for the holders in its way, and for the waiters that go before it. */
import { distinct, groupBy, remember, type NonEmpty } from '../../../agent/collections.js';
import { isRestrictive, yieldsToWaiting } from '../../../agent/engines/mariadb/lock-modes.js';
import { isInnodbLock } from '../../../agent/engines/mariadb/lock-object.js';
import { howToListHolders } from '../../../agent/engines/mariadb/plugin.js';
import { isIdle, type Instance, type Lock } from '../../../agent/observation/types.js';
import { locksOf, wantedLock } from '../../graph/claims.js';
import { oneOf } from '../../graph/lasting.js';
import { byArrival, lockOwners, type Claim as OwnedLock } from '../../graph/lock-owners.js';
import {
  DIRECT_TARGETS,
  isProcess,
  statementWait,
  type Node,
  type Process,
  type Wait,
} from '../../graph/node.js';
import { hasMovedOn } from '../../graph/queues.js';
import { inSameState, inSameStatement, type WaitGraph } from '../../graph/wait-graph.js';
import { listOf } from '../../text/words.js';
import { movingQueue } from '../locks.js';
import { laterObstacles } from './later-obstacles.js';
import { conflicts } from './locks.js';
import { afterEarlierStatements, possibleHolders } from './possible-holders.js';
import { statementOf } from './statements.js';

interface Claim extends OwnedLock {
  /** Both looks have it. */
  isSteady: boolean;
}

type Targets = Pick<Wait, 'on'> & Partial<Wait>;

/** One that has only just come cannot be why another has waited through both looks. */
const mayKeepBack =
  (waiter: Claim) =>
  (other: Claim): boolean =>
    other.isSteady || !waiter.isSteady;

const nodesOf = (claims: Claim[]): Node[] => claims.map(({ node }) => node);

const alsoBehind = (earlier: Claim[], guess: Targets): Targets =>
  guess.candidates ? guess : { ...guess, on: distinct([...guess.on, ...nodesOf(earlier)]) };

export class LockQueue {
  private readonly waiters: Claim[];
  private readonly holders: Claim[];
  private readonly byMode: [string, Claim[]][];
  private readonly byPid: Map<number | null, Claim>;
  private earlierLocks: Map<string, NonEmpty<Lock>> | undefined;
  private readonly inferred = new Map<string, Targets>();

  constructor(
    private readonly graph: WaitGraph,
    private readonly instance: Instance,
    private readonly before: Instance,
    locks: Lock[],
  ) {
    const ownerOf = lockOwners(graph, instance);
    const claims = locks
      .map((lock) => ({ lock, node: ownerOf(lock) }))
      .map((claim) => ({ ...claim, isSteady: this.hasLasted(claim) }));
    this.holders = claims.filter(({ lock }) => lock.granted);
    this.waiters = claims.filter(({ lock }) => !lock.granted).sort(byArrival);
    this.byMode = [...groupBy(this.waiters, ({ lock }) => lock.mode)];
    this.byPid = new Map(this.waiters.map((claim) => [claim.lock.pid, claim]));
  }

  addWaits(): void {
    const laterFor = laterObstacles(this.graph, this.waiters, this.holders);
    const lastOfMode = new Map<string, Claim>();
    // One of InnoDB's holders that wants more does not queue.
    const holding = new Set(nodesOf(this.holders.filter(({ lock }) => isInnodbLock(lock))));
    for (const waiter of this.waiters) {
      const { lock, node, isSteady } = waiter;
      const rivals = [...lastOfMode.values()].filter(
        (other) =>
          !holding.has(node) && conflicts(lock.mode, other.lock.mode) && !this.goesFirst(waiter, other),
      );
      lastOfMode.set(lock.mode, waiter);
      const { waitStartedAt, mode, object } = lock;
      node.wait ??= statementWait(node, {
        kind: 'lock',
        what:
          isInnodbLock(lock) || !/^(table|schema)$/.test(lock.type)
            ? object
            : `the metadata lock ${mode} on ${object}`,
        object,
        signature: `${node.backend?.statementId} ${lock.tag}`,
        ...(waitStartedAt !== null
          ? { waitedMillis: Math.max(0, this.instance.clock - waitStartedAt), timing: 'exact' }
          : !isSteady && { waitedMillis: 0, timing: 'at least' }),
        ...(!isSteady && { passing: true }),
        ...(this.targetsOf(waiter, rivals.filter(mayKeepBack(waiter))) ?? {
          on: [movingQueue(this.graph, this.instance, lock.tag, object, nodesOf(this.holders))],
          passing: true,
        }),
      });
      // A wait for one of several has no edge to those who are ahead of it.
      const later = [...laterFor(waiter), ...(node.wait.candidates ? nodesOf(rivals) : [])];
      if (later.length > 0) node.wait.enough = [...node.wait.on, ...later];
    }
  }

  private hasLasted({ lock, node }: OwnedLock): boolean {
    if (!isProcess(node)) return true;
    const then = { instance: this.before, backend: node.earlier };
    if (!lock.granted) return inSameStatement(node) && wantedLock(then)?.tag === lock.tag;
    // A lock is listed only while someone waits for it, but nobody takes one while idle.
    if (node.earlier && isIdle(node.backend) && inSameState(node)) return true;
    return locksOf(then).some(
      ({ tag, granted, transaction }) => granted && tag === lock.tag && transaction === lock.transaction,
    );
  }

  /** If so, and nothing is in its way now, the look has most likely fallen on the moment at which it got the lock. */
  private hadObstacle({ tag, mode, pid }: Lock): boolean {
    const isInTheWay = (other: Lock): boolean =>
      (other.granted ? conflicts : yieldsToWaiting)(mode, other.mode);
    this.earlierLocks ??= groupBy(
      this.before.locks.filter((lock) => lock.tag === tag),
      (lock) => `${lock.granted} ${lock.mode}`,
    );
    return [...this.earlierLocks.values()].some(
      (same) => isInTheWay(same[0]) && same.some((other) => other.pid !== pid),
    );
  }

  private goesFirst(one: Claim, other: Claim): boolean {
    return (
      !isInnodbLock(one.lock) &&
      yieldsToWaiting(other.lock.mode, one.lock.mode) &&
      one.lock.mode !== other.lock.mode
    );
  }

  /** Undefined if nobody has been in its way through both looks. `earlier` came before it, and are taken to go first. */
  private targetsOf(waiter: Claim, earlier: Claim[]): Targets | undefined {
    const present = this.holdersBefore(waiter);
    if (present.length === 0) return this.withNoHolder(waiter, earlier);
    // With no waiter that stayed, it may have let go and come round again.
    const lasting = present.filter(
      ({ isSteady, node }) => isSteady && (waiter.isSteady || !hasMovedOn(node)),
    );
    const certain = lasting.filter(({ lock }) => !lock.isInferred);
    const hasReader = lasting.length > certain.length && waiter.isSteady;
    if (certain.length === 0)
      return hasReader ? alsoBehind(earlier, this.anyOf(nodesOf(present), 'readers')) : undefined;
    const targets = this.behind(waiter, certain, earlier);
    if (!hasReader || !isInnodbLock(waiter.lock)) return targets;
    const readers = nodesOf(present.filter(({ lock }) => lock.isInferred));
    return { ...targets, on: [...targets.on, this.suspects(readers, 'sharers')] };
  }

  private withNoHolder(waiter: Claim, earlier: Claim[]): Targets | undefined {
    const { lock, isSteady } = waiter;
    const named = this.waitersBefore(waiter);
    if (named.some(mayKeepBack(waiter)) || (isInnodbLock(lock) && earlier.length > 0))
      return this.behind(waiter, [], earlier);
    if (named.length > 0 || !isSteady || this.hadObstacle(lock)) return undefined;
    return isInnodbLock(lock)
      ? { on: [unseenHolder(this.graph, this.instance, lock)] }
      : this.inferredFor(waiter, earlier);
  }

  private holdersBefore({ lock, node }: Claim): Claim[] {
    const answer = this.instance.blockers[lock.pid!];
    return this.holders.filter(
      (holder) =>
        holder.node !== node &&
        (answer ? answer.includes(holder.lock.pid ?? 0) : conflicts(lock.mode, holder.lock.mode)),
    );
  }

  /** Those that InnoDB names, or that have priority. */
  private waitersBefore(waiter: Claim): Claim[] {
    const answer = this.instance.blockers[waiter.lock.pid!];
    return answer
      ? answer.flatMap((pid) => this.byPid.get(pid) ?? [])
      : this.byMode.flatMap(([, same]) => (this.goesFirst(same[0]!, waiter) ? same : []));
  }

  private behind(waiter: Claim, holders: Claim[], earlier: Claim[]): Targets {
    for (const { node, lock } of holders)
      if (!node.contended?.includes(lock)) (node.contended ??= []).push(lock);
    const first = this.waitersBefore(waiter).filter(mayKeepBack(waiter));
    const ahead = distinct(nodesOf(first.length > 0 ? first : earlier));
    const direct = distinct(nodesOf(holders));
    const isGuess = [waiter, ...first].some((claim) => claim.lock.isInferred);
    return {
      on: distinct([...direct, ...ahead]),
      evidence: isGuess ? 'inferred' : 'observed',
      queue: {
        holders: direct,
        ahead,
        certain: first.length > 0 || ahead.length === 0,
        worthConfirming: false,
      },
    };
  }

  private inferredFor({ lock }: Claim, earlier: Claim[]): Targets {
    const targets = remember(this.inferred, lock.mode, (): Targets => {
      const { holders, isUnmarked } = possibleHolders(
        this.graph,
        this.instance,
        lock,
        this.waitingSince(lock),
      );
      if (isUnmarked && holders.length === 1) holders[0]!.hasSessionLock = true;
      return holders.length > 0
        ? this.anyOf(holders, lock.mode)
        : { on: [unseenHolder(this.graph, this.instance, lock)], evidence: 'inferred' };
    });
    return alsoBehind(earlier, targets);
  }

  /**
   * A time by which the first request in this mode was waiting. An ALTER may have spent its first minutes behind another
   * change of the table, so those who queue behind it say more than its own start.
   */
  private waitingSince({ mode }: Lock): number {
    const [first, second] = this.waiters.filter(({ lock }) => lock.mode === mode) as [Claim, Claim?];
    const waiter = first.node as Process;
    const isBehind = ({ lock }: Claim): boolean =>
      isRestrictive(mode) &&
      yieldsToWaiting(lock.mode, mode) &&
      lock.waitStartedAt! > waiter.backend.queryStartedAt!;
    const queued = this.waiters.find(isBehind)?.lock.waitStartedAt;
    if (!statementOf(waiter).upgrades) return Math.min(first.lock.waitStartedAt!, queued ?? Infinity);
    if (queued) return queued;
    if (second) return this.instance.clock;
    return Math.max(first.lock.waitStartedAt!, afterEarlierStatements(this.graph, waiter));
  }

  /** Many candidates are one group, so that N waiters and M candidates cost N + M edges. */
  private anyOf(nodes: Node[], key: string): Targets {
    return { ...oneOf(nodes), ...(nodes.length > DIRECT_TARGETS && { on: [this.suspects(nodes, key)] }) };
  }

  private suspects(nodes: Node[], key: string): Node {
    const label = listOf(nodes.map((node) => node.label));
    const group = this.graph.group(
      this.instance,
      `suspects/${this.waiters[0]!.lock.tag}/${key}`,
      label,
      'any',
      () => nodes,
    );
    Object.assign(group.wait!, oneOf(nodes));
    return group;
  }
}

function howToFind(lock: Lock, { mariadb, locks }: Instance): string {
  if (isInnodbLock(lock))
    return 'Look in INNODB_TRX for a transaction with no session. One that is being rolled back after a crash must finish';
  return mariadb?.listsHolders
    ? 'Look for a session that was in a transaction before the instrument was turned on'
    : `To see who holds it, ${howToListHolders(locks)}`;
}

export const unseenHolder = (
  graph: WaitGraph,
  instance: Instance,
  lock: Lock,
  advice = howToFind(lock, instance),
): Node =>
  graph.thing(instance, 'unknown', `holder/${lock.tag}`, {
    label: `the holder of ${lock.object}`,
    explanation: { state: 'cannot be seen', advice },
  });
