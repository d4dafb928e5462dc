import { distinct, groupBy } from '../../../../../agent/collections.js';
import { lockObjectOf } from '../../../../../agent/engines/postgresql/sql/lock-object.js';
import { isIdle, type Instance, type Lock } from '../../../../../agent/observation/types.js';
import { locksOf, wantedLock } from '../../../../graph/claims.js';
import { lockOwners } from '../../../../graph/lock-owners.js';
import {
  hasWait,
  ownerOf,
  targetsOf,
  type Node,
  type Process,
  type Waiting,
} from '../../../../graph/node.js';
import { deadlocks, reachable } from '../../../../graph/reduce.js';
import { inSameTransaction, type WaitGraph } from '../../../../graph/wait-graph.js';
import { conflicts } from '../../lock-modes.js';
import {
  buildsIndexConcurrently,
  createsSlot,
  finalizesDetach,
  outwaitsReaders,
  vacuums,
} from '../../statements.js';

/** Transactions that a statement will wait for, and those that it may. */
interface Turns {
  certain: Node[];
  possible: Node[];
}

/**
 * Slot creation, the concurrent forms of index commands, and a write to a row that several have locked wait for
 * transactions one by one, and the lock table shows only the present one. Runs after the rules that find waits.
 */
export function addLaterWaits(graph: WaitGraph): void {
  const waiters = graph.processes
    .filter(({ wait }) => wait?.queue && !wait.passing)
    .filter(hasWait)
    .filter(waitsInTurn);
  for (const [instance, same] of groupBy(waiters, (node) => node.instance)) {
    const transactions = new OpenTransactions(graph, instance);
    for (const waiter of same) {
      const { certain, possible } = transactions.turnsOf(waiter);
      const isNew = (node: Node): boolean => node !== ownerOf(waiter) && !waiter.wait.on.includes(node);
      waiter.wait.later = distinct(certain).filter(isNew);
      const perhaps = distinct(possible).filter((node) => isNew(node) && !certain.includes(node));
      if (perhaps.length > 0) waiter.wait.perhaps = perhaps;
    }
  }
  // A cycle that has not formed yet is no deadlock, so such an edge stays out of the graph.
  const withLater = (node: Node): Node[] => [...targetsOf(node), ...(node.wait?.later ?? [])];
  const cycles = deadlocks(
    reachable<Node>(waiters, withLater),
    (node) => node.wait && { needs: 'all', on: withLater(node) },
  );
  const cycleOf = new Map(cycles.flatMap(({ members }) => members.map((member) => [member, members])));
  for (const waiter of waiters) {
    const wait = waiter.wait;
    const outside = wait.later!.filter(
      (node) => !cycleOf.has(node) || cycleOf.get(node) !== cycleOf.get(waiter),
    );
    for (const node of outside)
      node.contended ??= locksOf(node)
        .filter(({ type }) => type === 'virtualxid')
        .slice(0, 1);
    wait.on = [...wait.on, ...outside];
    wait.queue!.holders.push(...outside);
  }
}

function waitsInTurn(node: Process): boolean {
  const type = wantedLock(node)?.type;
  return (
    node.backend.rowLockers !== undefined ||
    type === 'virtualxid' ||
    (type === 'transactionid' && makesSlot(node))
  );
}

/** A walsender waits for a transaction for no other reason, whatever text it shows. */
const makesSlot = (node: Process): boolean => node.backend.type === 'walsender' || createsSlot(node);

/** Transaction ids wrap around. */
const isNoLater = (a: number, b: number): boolean => ((a - b) | 0) <= 0;

/** The transactions of one server that were open in both looks. */
class OpenTransactions {
  private readonly ownerOfLock: (lock: Lock) => Node;
  private readonly held: Lock[];
  private readonly byXid: Map<number, Node>;
  private readonly shownXids: Set<number>;

  constructor(
    private readonly graph: WaitGraph,
    private readonly instance: Instance,
  ) {
    const owners = lockOwners(graph, instance);
    this.ownerOfLock = (lock) => ownerOf(owners(lock));
    const keyOf = ({ tag, mode, transaction }: Lock): string => `${tag} ${mode} ${transaction}`;
    const matters = ({ type, granted }: Lock): boolean =>
      granted && (type === 'relation' || type === 'transactionid');
    const before = new Set(graph.earlier(instance)!.locks.filter(matters).map(keyOf));
    this.held = instance.locks.filter((lock) => matters(lock) && before.has(keyOf(lock)));
    const xidOf = (lock: Lock): number[] =>
      lock.type === 'transactionid' ? [lockObjectOf(lock).ids.transactionid!] : [];
    this.byXid = new Map(
      this.held.flatMap((lock) => xidOf(lock).map((xid) => [xid, this.ownerOfLock(lock)])),
    );
    this.shownXids = new Set(instance.locks.flatMap(xidOf));
  }

  turnsOf(waiter: Waiting<Process>): Turns {
    if (makesSlot(waiter)) return this.forSlot(waiter);
    if (waiter.backend.rowLockers) return this.forRow(waiter);
    if (outwaitsReaders(waiter)) return this.lockersOfTable(waiter, 'AccessExclusiveLock');
    if (finalizesDetach(waiter)) return this.snapshots(waiter, true);
    const phase = waiter.backend.progress?.phase;
    if (!phase && !buildsIndexConcurrently(waiter)) return { certain: [], possible: [] };
    return this.forIndex(waiter, phase ?? '');
  }

  /** It waits for all that have written, and then once more for all that have written by then. */
  private forSlot(waiter: Waiting<Process>): Turns {
    const awaited = lockObjectOf(wantedLock(waiter)!).ids.transactionid!;
    const wroteBefore = ({ backend, prepared }: Node): boolean =>
      ((backend && isIdle(backend) ? backend.stateChangedAt : prepared?.preparedAt) ?? Infinity) <
      (waiter.backend.queryStartedAt ?? 0);
    const isFirstRound = [...this.byXid.values()].some(wroteBefore);
    const certain = [...this.byXid].filter(([xid]) => isFirstRound || isNoLater(xid, awaited));
    return { certain: certain.map(([, node]) => node), possible: [...this.byXid.values()] };
  }

  private forRow(waiter: Waiting<Process>): Turns {
    const mode = locksOf(waiter).find(({ type }) => type === 'tuple')?.mode ?? '';
    const lockers = waiter.backend.rowLockers!;
    const nodes = (some: typeof lockers): Node[] =>
      some.flatMap(({ xid }) => this.byXid.get(Number(xid)) ?? []);
    const inTheWay = lockers.filter((locker) => conflicts(mode, locker.mode));
    // A savepoint that has been released keeps its row locks under an id that no view shows.
    const isHidden = inTheWay.some(({ xid }) => !this.shownXids.has(Number(xid)));
    return {
      certain: nodes(inTheWay),
      possible: isHidden
        ? [...this.byXid.values()]
        : nodes(lockers.filter((locker) => locker.mode === 'unknown')),
    };
  }

  /** A build waits for the table's writers twice and then for old snapshots; a REINDEX goes on to wait for readers twice. */
  private forIndex(waiter: Waiting<Process>, phase: string): Turns {
    const waitsForReaders = /^REINDEX/.test(waiter.backend.progress?.command ?? '');
    const parts: Turns[] = [];
    if (waitsForReaders)
      parts.push(this.lockersOfTable(waiter, 'AccessExclusiveLock', !phase.endsWith('dropping')));
    if (!/readers|snapshots/.test(phase))
      parts.push(this.lockersOfTable(waiter, 'ShareLock', phase.endsWith('build')));
    if (!phase.includes('readers')) parts.push(this.snapshots(waiter, !phase.includes('writers')));
    return {
      certain: parts.flatMap(({ certain }) => certain),
      possible: parts.flatMap(({ possible }) => possible),
    };
  }

  /** Each round lists the lockers once. Unless another round is to come, one that came after the wait began may not be listed. */
  private lockersOfTable(waiter: Waiting<Process>, mode: string, hasRoundToCome = false): Turns {
    const own = locksOf(waiter).filter((lock) => lock.granted && lock.mode === 'ShareUpdateExclusiveLock');
    // DETACH gives up its locks while it waits, so its table is among those of the transaction that it waits for.
    const tags = new Set((own.length > 0 ? own : waiter.wait.on.flatMap(locksOf)).map(({ tag }) => tag));
    const possible = this.held
      .filter((lock) => lock.type === 'relation' && tags.has(lock.tag) && conflicts(mode, lock.mode))
      .map(this.ownerOfLock);
    const certain = possible.filter(
      (node) => hasRoundToCome || lockedBefore(node, waiter.backend.queryStartedAt),
    );
    return { certain: own.length > 0 ? certain : [], possible };
  }

  /** Vacuums and other concurrent builds are not waited for. */
  private snapshots(waiter: Waiting<Process>, isListed: boolean): Turns {
    const possible = this.graph.processesOf(this.instance).filter((node) => {
      const { database, xmin } = node.backend;
      const isSteady = xmin !== undefined && xmin === node.earlier?.xmin && inSameTransaction(node);
      const isExempt = (): boolean => vacuums(node) || buildsIndexConcurrently(node);
      return isSteady && !node.owner && database === waiter.backend.database && !isExempt();
    });
    const limit = waiter.wait.on[0]?.backend?.xmin;
    const began = wantedLock(waiter)!.waitStartedAt ?? waiter.backend.queryStartedAt ?? 0;
    const wasListed = ({ backend }: Process): boolean =>
      limit !== undefined &&
      isNoLater(backend.xmin!, limit) &&
      (backend.transactionStartedAt ?? Infinity) < began;
    return { certain: isListed ? possible.filter(wasListed) : possible, possible };
  }
}

/** Whether its last statement, and so most likely its lock, is from before then. */
function lockedBefore({ backend, prepared }: Node, time: number | null): boolean {
  const since = backend ? backend.queryStartedAt : prepared?.preparedAt;
  return (since ?? Infinity) < (time ?? 0);
}
