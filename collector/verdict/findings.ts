import { isTraced, type Look } from '../../agent/observation/types.js';
import { engineResponseTo } from '../advice/engine-response.js';
import { hintsFor } from '../advice/hints.js';
import { causeOf, preventionOf } from '../advice/prevention.js';
import { remediesFor } from '../advice/remedies.js';
import { summarise } from '../advice/summary.js';
import { wantedOn } from '../graph/claims.js';
import { sessionsOf } from '../graph/describe.js';
import { findingsIn, type FindingGraph } from '../graph/findings.js';
import { hasWait, isProcess, isWaiter, targetsOf, type Node, type Waiting } from '../graph/node.js';
import { FIRM_MILLIS } from '../graph/queues.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { buildGraph } from './build-graph.js';
import { QueueMemory } from './contention.js';
import { mayHaveMissedQueue, mayHaveMissedTry } from './doubts.js';
import { longestWait, restingMillisOf, RootMemory, type Age } from './roots.js';
import { statusOfFinding } from './status.js';
import { isPartlyAwake, TurnMemory } from './turns.js';
import { isSerious, type Finding, type Status } from './verdict.js';

const RETRIED = 'Its waiters give up and come back, so no one wait looks long.';
/** A root that has rested for less than this is busy, whatever the user counts as stuck. */
const RESTING_MILLIS = 1000;
/** A look that misses a queue spoils two verdicts. */
const SECOND_CHANCES = 2;

/** Turns the shapes in each graph into findings, with what it remembers of their roots. */
export class FindingWriter {
  /** Another look may well change the last verdict. It stays true for a few seconds at most. */
  isInDoubt = false;
  private readonly queues: QueueMemory;
  private readonly roots: RootMemory;
  private readonly turns = new TurnMemory();
  private last: Finding[] | undefined;
  private firstAt: number | undefined;
  private secondChances = SECOND_CHANCES;

  constructor(private readonly stuckAfterMillis: number) {
    this.queues = new QueueMemory(stuckAfterMillis);
    this.roots = new RootMemory(stuckAfterMillis, this.queues);
  }

  /** Worst first. `before` is the look before the graph's. */
  next(graph: WaitGraph, waiters: Node[], before: Look | undefined): Finding[] {
    if (isTraced(graph.now))
      return findingsIn(waiters)
        .map((shape) => this.describe(graph, shape, ageByWaits(shape)))
        .sort(worstFirst);
    if (!before) return [];
    this.roots.begin(graph);
    this.turns.bridge(graph, this.last ?? []);
    const now = graph.now.takenAt;
    this.firstAt ??= now;
    const isEarly = !this.last || (this.isInDoubt && now - this.firstAt < FIRM_MILLIS);
    const { present, doubtful } = this.findingsOf(graph, waiters, isEarly);
    const expected =
      this.last?.filter(({ roots }) => roots.some((root) => this.roots.expectsWaiters(root, now))) ??
      this.justMissed(graph, before);
    const taken = new Set(
      expected.length > 0 ? present.flatMap(({ roots }) => roots.map(({ id }) => id)) : [],
    );
    const paused = expected
      .filter(({ kind, roots }) => kind === 'blocked' && !roots.some(({ id }) => taken.has(id)))
      .map((finding) => {
        const lastedMillis = finding.lastedMillis + graph.gapMillis;
        return {
          ...finding,
          lastedMillis,
          stuck: finding.stuck || lastedMillis >= this.stuckAfterMillis,
          paused: true as const,
        };
      });
    const findings = [...this.turns.holdOver(graph, present, this.last ?? []), ...paused].sort(worstFirst);
    const mayHaveMissed =
      isEarly &&
      findings.length === 0 &&
      (mayHaveMissedQueue(graph) || mayHaveMissedTry(graph, this.hasRested)) &&
      this.secondChances-- > 0;
    // What is known to be stuck is not kept waiting.
    this.isInDoubt =
      (!this.last && findings.some((finding) => isPartlyAwake(graph, finding))) ||
      ((doubtful > 0 || mayHaveMissed) && !findings.some(isSerious));
    return (this.last = findings);
  }

  private findingsOf(
    graph: WaitGraph,
    waiters: Node[],
    isEarly: boolean,
  ): { present: Finding[]; doubtful: number } {
    let doubtful = 0;
    const findings: Finding[] = [];
    const turning: Waiting[] = [];
    for (const shape of findingsIn(waiters)) {
      if (shape.kind !== 'blocked') {
        findings.push(this.describe(graph, shape, ageByWaits(shape)));
        continue;
      }
      const { kind, restingMillis, isRetried, isDoubtful, ...age } = this.roots.assess(graph, shape, isEarly);
      if (kind === 'turning') for (const node of shape.blocked) turning.push(node);
      if (isDoubtful) doubtful++;
      if (kind !== 'firm') continue;
      const finding = this.describe(graph, shape, this.ageSinceLastWork(graph, shape, age), isRetried);
      finding.stuck = !isDoubtful && (finding.stuck || restingMillis >= this.stuckAfterMillis);
      findings.push(finding);
    }
    const hangs =
      this.last?.filter(
        ({ kind, stuck, lastedMillis }) => kind !== 'contended' && stuck && lastedMillis >= FIRM_MILLIS,
      ) ?? [];
    const freed = new Set(hangs.flatMap(({ blocked }) => blocked.map(({ id }) => id)));
    return { present: [...findings, ...this.queues.next(graph, turning, freed)], doubtful };
  }

  /** A query that waits for a sleeping part of itself is stuck only since that part last worked. */
  private ageSinceLastWork({ gapMillis }: WaitGraph, shape: FindingGraph, age: Age): Age {
    const waitsForItself =
      shape.roots.every(({ activity }) => activity === 'sleeping') &&
      sessionsOf([...shape.roots, ...shape.blocked]).length === 1;
    if (!waitsForItself || !this.last) return age;
    const before = this.last.find(({ roots }) =>
      roots.some(({ id }) => shape.roots.some((root) => root.id === id)),
    );
    const lastedMillis = (before?.lastedMillis ?? 0) + gapMillis;
    return lastedMillis < age.lastedMillis ? { lastedMillis, timing: before?.timing ?? 'at least' } : age;
  }

  private readonly hasRested = (root: Node): boolean =>
    restingMillisOf(root) >= Math.max(RESTING_MILLIS, this.stuckAfterMillis);

  /**
   * The second look of a snapshot may fall between two tries of a waiter. With the looks swapped, the graph has the
   * first one's waiters behind the holders of both.
   */
  private justMissed({ now }: WaitGraph, before: Look): Finding[] {
    const stillWanted = wantedOn(now.instances);
    if ([...wantedOn(before.instances)].every((object) => stillWanted.has(object))) return [];
    const graph = buildGraph(now, before);
    return findingsIn(waitersIn(graph))
      .filter(({ roots }) =>
        roots.every(
          (root) => this.hasRested(root) && root.earlier?.stateChangedAt === root.backend?.stateChangedAt,
        ),
      )
      .map((shape) => ({ ...this.describe(graph, shape, longestWait(shape.blocked), true), stuck: true }));
  }

  private describe(
    graph: WaitGraph,
    shape: FindingGraph,
    { lastedMillis, timing }: Age,
    isRetried = false,
  ): Finding {
    return {
      ...shape,
      key: `${shape.kind} ${shape.roots.reduce(firstByName).id}`,
      summary: summarise(shape),
      engineResponse: engineResponseTo(shape, lastedMillis),
      hints: [...(isRetried ? [RETRIED] : []), ...hintsFor(graph, shape)],
      remedies: remediesFor(graph, shape, isRetried),
      cause: causeOf(shape),
      prevention: preventionOf(graph, shape),
      lastedMillis,
      timing,
      stuck: lastedMillis >= this.stuckAfterMillis,
    };
  }
}

function firstByName(a: Node, b: Node): Node {
  const isBefore = a.instance === b.instance ? a.id < b.id : a.instance.server < b.instance.server;
  return isBefore ? a : b;
}

/** All who wait, and all that they wait for. */
export function waitersIn({ processes, queuedClients, things, now }: WaitGraph): Node[] {
  const waiters = processes.filter(hasWait);
  // A trace may name a waiter only by its transaction.
  const others = new Set<Node>((isTraced(now) ? [...things.values()] : queuedClients).filter(hasWait));
  const add = (target: Node): unknown => (isProcess(target) && hasWait(target)) || others.add(target);
  const follow = (node: Node): void => targetsOf(node).forEach(add);
  waiters.forEach(follow);
  others.forEach(follow);
  return [...waiters, ...others];
}

/** A cycle is as old as the wait that closed it. */
const ageByWaits = ({ kind, cycle, blocked }: FindingGraph): Age =>
  kind === 'deadlock' ? youngestWait(cycle) : longestWait(blocked);

function youngestWait(cycle: Waiting[]): Age {
  const [youngest] = cycle
    .filter(isWaiter)
    .sort((a, b) => (a.wait.waitedMillis ?? 0) - (b.wait.waitedMillis ?? 0));
  return longestWait(youngest ? [youngest] : []);
}

/** The most urgent first. */
const STATUSES: Status[] = ['deadlock', 'orphaned', 'stuck', 'contended', 'failing', 'waiting', 'ok'];

export function worstFirst(a: Finding, b: Finding): number {
  const rank = (finding: Finding): number => STATUSES.indexOf(statusOfFinding(finding));
  return (
    rank(a) - rank(b) ||
    Number(b.stuck) - Number(a.stuck) ||
    Number(b.kind === 'orphaned') - Number(a.kind === 'orphaned') ||
    b.blocked.length - a.blocked.length ||
    b.lastedMillis - a.lastedMillis
  );
}
