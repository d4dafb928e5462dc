import { distinct, groupBy } from '../../agent/collections.js';
import { isTraced, type Look } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { queuedClientsOf } from '../graph/describe.js';
import { doubtfulWaiters } from '../graph/findings.js';
import {
  hasDatabaseOrClient,
  isProcess,
  isWaiter,
  type Node,
  type Process,
  type Timing,
} from '../graph/node.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { endedDeadlocksIn } from '../notices/ended-deadlocks.js';
import { recent, type EndedDeadlocks, type ServerChange } from '../notices/notice.js';
import { NoticeWriter } from '../notices/notices.js';
import { SecretMask } from '../text/secrets.js';
import { blindSpotsOf } from './blind-spots.js';
import { buildGraph } from './build-graph.js';
import { isExpected, isExpectedWork, type Expectation } from './expectations.js';
import { FailureMemory } from './failing.js';
import { FindingWriter, waitersIn, worstFirst } from './findings.js';
import { ServerMemory } from './server-changes.js';
import { statusOf } from './status.js';
import { TransactionMemory } from './transactions.js';
import {
  DEFAULT_STUCK_AFTER_MILLIS,
  isSerious,
  worstOf,
  type Criteria,
  type Finding,
  type LinkedVerdict,
} from './verdict.js';

/** One torn read must not make an old wait look new. */
const WAIT_MEMORY_MILLIS = 10_000;

/** A snapshot waits this long for a worker's next try, or for counters to move. */
const PATIENCE_MILLIS = 8000;

interface KnownWait {
  id: string;
  signature: string;
  since: number;
  timing: Timing;
  seenAt: number;
}

/** The tracker's first stage, which judges an unbroken series of looks. Its verdicts share nodes with its memory. */
export class Judge {
  /** Whether the last verdict needs more looks, as to tell a queue that moves from one that does not. */
  isInDoubt = false;
  private previous: Look | undefined;
  private built: { graph: WaitGraph; answers: number } | undefined;
  private judgedServers = new Set<string>();
  private recentWaits: KnownWait[] = [];

  private readonly findings: FindingWriter;
  private readonly transactions = new TransactionMemory();
  private readonly mask = new SecretMask();
  private readonly failures: FailureMemory;
  private readonly notices: NoticeWriter;
  private readonly stuckAfterMillis: number;
  private readonly expect: Expectation[];
  private firstAt: number | undefined;
  private recentDeadlocks: EndedDeadlocks[] = [];
  private recentChanges: ServerChange[] = [];

  constructor(
    { stuckAfter = DEFAULT_STUCK_AFTER_MILLIS, expect = [] }: Criteria = {},
    private readonly servers = new ServerMemory(),
  ) {
    [this.stuckAfterMillis, this.expect] = [stuckAfter, expect];
    this.findings = new FindingWriter(stuckAfter);
    this.failures = new FailureMemory(stuckAfter);
    this.notices = new NoticeWriter((node) => isExpectedWork(expect, node));
  }

  /** The waiters in `look` that the server should be asked about before it is judged. */
  doubts(look: Look): Node[] {
    if (!this.previous || look.instances.every(({ locks }) => locks.every((lock) => lock.granted))) return [];
    return doubtfulWaiters(this.graphOf(look).nodes);
  }

  next(look: Look): LinkedVerdict {
    const graph = this.graphOf(look);
    this.built = undefined;
    if (this.previous) this.refineAges(graph, this.previous.takenAt);
    this.transactions.next(graph);
    const waiters = waitersIn(graph);
    addSlowness(graph);
    const findings = this.failures
      .next(graph, this.findings.next(graph, waiters, this.previous))
      .map((finding): Finding =>
        isExpected(this.expect, finding) ? { ...finding, expected: true, stuck: false } : finding,
      )
      .sort(worstFirst);
    const endedDeadlocks = endedDeadlocksIn(graph);
    this.recentDeadlocks = recent([...this.recentDeadlocks, ...endedDeadlocks], look.takenAt);
    const serverChanges = this.servers.next(look);
    this.recentChanges = recent([...this.recentChanges, ...serverChanges], look.takenAt);
    const { recentDeadlocks, recentChanges, stuckAfterMillis } = this;
    const notices = this.previous
      ? this.notices.next({ graph, stuckAfterMillis, recentDeadlocks, recentChanges }, findings)
      : [];
    const hasPatience = look.takenAt - (this.firstAt ??= look.takenAt) < PATIENCE_MILLIS;
    this.isInDoubt =
      this.findings.isInDoubt ||
      (hasPatience && this.failures.isInDoubt && !findings.some(isSerious)) ||
      (hasPatience && this.notices.isInDoubt && !worstOf({ findings }));
    const isClient = (node: Node): boolean => Boolean(node.session) || hasDatabaseOrClient(node);
    const involved = new Set([
      ...waiters.filter((node) => !isClient(node)),
      ...notices.flatMap((notice) => notice.nodes),
      ...findings.flatMap(({ kind, roots }) => (kind === 'failing' ? roots : [])),
    ]);
    const [nodes, background]: [Node[], Process[]] = [[], []];
    graph.nodes.forEach((node) =>
      isClient(node) || involved.has(node) ? nodes.push(node) : isProcess(node) && background.push(node),
    );
    const facts = {
      takenAt: look.takenAt,
      instances: look.instances,
      confirmed: this.previous !== undefined || isTraced(look),
      past: false,
      nodes,
      background,
      findings,
      notices,
      endedDeadlocks,
      serverChanges,
      blindSpots: blindSpotsOf(graph, waiters, findings, this.previous !== undefined),
      waiting:
        graph.processes.filter(isWaiter).length +
        graph.withEvents.filter(({ wait, backend }) => !wait && backend.waitEvent.type === 'Lock').length +
        queuedClientsOf(graph.queuedClients).length,
      queries: distinct(look.instances.map(rulesOf)).flatMap((engine) => engine.queries(graph, findings)),
    };
    this.judgedServers = new Set(
      look.instances.filter((instance) => graph.earlier(instance)).map(({ server }) => server),
    );
    this.previous = look;
    return { ...facts, ...statusOf(facts, stuckAfterMillis) };
  }

  /** It takes the secrets out of the look itself. The graph is built again only once the server has answered a doubt. */
  private graphOf(look: Look): WaitGraph {
    if (this.built?.graph.now !== look) this.mask.apply(look);
    const answers = look.instances.reduce((sum, { blockers }) => sum + Object.keys(blockers).length, 0);
    if (this.built?.graph.now !== look || this.built.answers !== answers)
      this.built = { graph: buildGraph(this.previous, look), answers };
    return this.built.graph;
  }

  /** A wait that began while we watched is no older than that, however old its statement is. */
  private refineAges({ now: { takenAt: now }, processes }: WaitGraph, firstSeen: number): void {
    const byId = this.recentWaits.length > 0 ? groupBy(this.recentWaits, ({ id }) => id) : undefined;
    processes.forEach(({ id, wait, instance }) => {
      if (!wait || wait.timing === 'exact' || (wait.passing && wait.timing === 'at least')) return;
      const { signature, waitedMillis } = wait;
      let known = byId?.get(id)?.find((each) => each.signature === signature);
      if (!known) {
        const sawItBegin = this.judgedServers.has(instance.server);
        const since = sawItBegin || waitedMillis === null ? firstSeen : now - waitedMillis;
        const timing = sawItBegin ? 'exact' : waitedMillis === null ? 'at least' : 'up to';
        this.recentWaits.push((known = { id, signature, since, timing, seenAt: now }));
      }
      known.seenAt = now;
      wait.waitedMillis = Math.max(0, now - known.since);
      wait.timing = known.timing;
    });
    if (byId) this.recentWaits = this.recentWaits.filter(({ seenAt }) => now - seenAt <= WAIT_MEMORY_MILLIS);
  }
}

function addSlowness(graph: WaitGraph): void {
  for (const instance of graph.now.instances.filter(({ dependencies }) => dependencies))
    for (const node of graph.processesOf(instance)) {
      const slowness = rulesOf(instance).statements.slownessOf(node);
      if (slowness) node.slowness = slowness;
    }
}
