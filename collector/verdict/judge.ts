import type { BlindSpot, Instance, Look } from '../../agent/observation/types.js';
import { hintsFor } from '../advice/hints.js';
import { engineResponseTo, preventionOf } from '../advice/engine-response.js';
import { remediesFor, type Remedy } from '../advice/remedies.js';
import { summarise } from '../advice/summary.js';
import { blindSpotsOf } from './blind-spots.js';
import { buildGraph } from './build-graph.js';
import { heldLocks, type HeldLock } from './held-locks.js';
import { isGroup, ownerOf, targetsOf, type Node, type Timing } from '../graph/node.js';
import type { PlanMatch } from '../plans/match.js';
import { reachable } from '../graph/reduce.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { querySlices, type QuerySlices } from '../engines/greenplum/slices.js';
import { doubtfulWaiters, findingsIn, type FindingGraph } from '../graph/findings.js';

export interface Finding extends FindingGraph {
  /** Stays the same from look to look while the finding lasts. */
  key: string;
  summary: string;
  engineResponse: string | null;
  /** Likely, but not proven. */
  hints: string[];
  remedies: Remedy[];
  prevention: string | null;
  /** Set by a caller that has the hung query's EXPLAIN. */
  plan?: PlanMatch;
  lastedMillis: number;
  timing: Timing;
  /** It has lasted for the time that the user set. */
  stuck: boolean;
}

export interface Verdict {
  takenAt: number;
  instances: Instance[];
  /** False after a single look, which proves nothing. */
  confirmed: boolean;
  /** It comes from a recording, so its remedies have no commands. */
  past: boolean;
  nodes: Node[];
  /** Worst first. */
  findings: Finding[];
  blindSpots: BlindSpot[];
  /** Processes that wait now, however briefly. */
  waiting: number;
  enqueues: () => HeldLock[];
  queries: QuerySlices[];
}

/** Those that the user named, without the segments behind them. */
export const namedServers = ({ instances }: Verdict): Instance[] =>
  instances.filter(({ cluster, server }) => cluster === null || cluster === server);

/** Whether another session waits for this one, which may come from an earlier verdict. */
export function isBlocking({ nodes }: Verdict, { id }: Node): boolean {
  const others = nodes.filter((node) => node.backend && ownerOf(node).id !== id);
  const awaited = reachable(others.flatMap(targetsOf), (node) => (isGroup(node) ? targetsOf(node) : []));
  return [...awaited].some((node) => ownerOf(node).id === id);
}

/** By now the pids may belong to others, and the sessions have gone on to other work. */
export const asPast = (verdict: Verdict): Verdict => ({
  ...verdict,
  past: true,
  findings: verdict.findings.map((finding) => ({
    ...finding,
    remedies: finding.remedies.map((remedy) => ({ ...remedy, commands: [] })),
  })),
});

export const DEFAULT_STUCK_AFTER_MILLIS = 5000;
/** One torn read must not make an old wait look new. */
const WAIT_MEMORY_MILLIS = 10_000;

/** Turns a series of looks into verdicts. It has no clock and does no I/O, so recorded looks get the same verdicts. */
export class Judge {
  private previous: Look | undefined;
  private built: { graph: WaitGraph; answers: number } | undefined;
  private judgedServers = new Set<string>();
  private readonly waits = new Map<string, { since: number; timing: Timing; seenAt: number }>();

  constructor(private readonly stuckAfterMillis = DEFAULT_STUCK_AFTER_MILLIS) {}

  /** The waiters in `look` that the server should be asked about before it is judged. */
  doubts(look: Look): Node[] {
    if (!this.previous || look.instances.every(({ locks }) => locks.every((lock) => lock.granted))) return [];
    return doubtfulWaiters([...this.graphOf(look).nodes.values()]);
  }

  next(look: Look): Verdict {
    const graph = this.graphOf(look);
    this.built = undefined;
    this.refineAges(graph);
    const waiters = [
      ...reachable(
        graph.processes.filter((node) => node.wait),
        targetsOf,
      ),
    ];
    const findings = findingsIn(waiters)
      .map((finding) => this.describe(graph, finding))
      .sort(worstFirst);
    const involved = new Set(waiters);
    const verdict: Verdict = {
      takenAt: look.takenAt,
      instances: look.instances,
      confirmed: this.previous !== undefined,
      past: false,
      nodes: [...graph.nodes.values()].filter(
        (node) => involved.has(node) || node.backend?.database || node.backend?.session,
      ),
      findings,
      blindSpots: blindSpotsOf(graph, waiters, findings, this.previous !== undefined),
      waiting: graph.processes.filter(({ wait, backend }) =>
        wait ? wait.kind !== 'coordinator' : backend!.waitEvent?.type === 'Lock',
      ).length,
      enqueues: once(() => heldLocks(graph)),
      queries: querySlices(graph, findings),
    };
    this.judgedServers = new Set(
      look.instances.filter((instance) => graph.earlier(instance)).map(({ server }) => server),
    );
    this.previous = look;
    return verdict;
  }

  /** Built again only once the server has answered a doubt. */
  private graphOf(look: Look): WaitGraph {
    const answers = look.instances.reduce((sum, { blockers }) => sum + Object.keys(blockers).length, 0);
    if (this.built?.graph.now !== look || this.built.answers !== answers)
      this.built = { graph: buildGraph(this.previous, look), answers };
    return this.built.graph;
  }

  /** A wait that began while we watched is no older than that, however old its statement is. */
  private refineAges(graph: WaitGraph): void {
    const now = graph.now.takenAt;
    for (const { id, wait, instance } of graph.processes) {
      if (!wait || wait.timing === 'exact') continue;
      const key = `${id} ${wait.signature}`;
      const sawItBegin = this.judgedServers.has(instance.server);
      const firstSeen = this.previous!.takenAt;
      const known = this.waits.get(key) ?? {
        since: sawItBegin || wait.waitedMillis === null ? firstSeen : now - wait.waitedMillis,
        timing: sawItBegin ? 'exact' : wait.waitedMillis === null ? 'at least' : 'up to',
      };
      this.waits.set(key, { ...known, seenAt: now });
      Object.assign(wait, { waitedMillis: Math.max(0, now - known.since), timing: known.timing });
    }
    for (const [key, { seenAt }] of this.waits) if (now - seenAt > WAIT_MEMORY_MILLIS) this.waits.delete(key);
  }

  private describe(graph: WaitGraph, finding: FindingGraph): Finding {
    const { kind, roots } = finding;
    const { lastedMillis, timing } = ageOfFinding(finding);
    return {
      ...finding,
      key: `${kind} ${roots.map(({ id }) => id).sort()[0]}`,
      summary: summarise(finding),
      engineResponse: engineResponseTo(finding, lastedMillis),
      hints: hintsFor(graph, finding),
      remedies: remediesFor(graph, finding),
      prevention: preventionOf(finding),
      lastedMillis,
      timing,
      stuck: lastedMillis >= this.stuckAfterMillis,
    };
  }
}

function ageOfFinding({ kind, blocked, cycle }: FindingGraph): Pick<Finding, 'lastedMillis' | 'timing'> {
  const waits = (kind === 'deadlock' ? cycle : blocked)
    .map(({ wait }) => wait!)
    .filter((wait) => wait.kind !== 'coordinator')
    .sort((a, b) => a.waitedMillis! - b.waitedMillis!);
  // A cycle is as old as the wait that closed it; a queue is as old as its longest wait.
  const { waitedMillis, timing } = waits.at(kind === 'deadlock' ? 0 : -1) ?? {
    waitedMillis: 0,
    timing: 'at least',
  };
  return { lastedMillis: waitedMillis ?? 0, timing };
}

function once<T>(compute: () => T): () => T {
  let value: T | undefined;
  return () => (value ??= compute());
}

function worstFirst(a: Finding, b: Finding): number {
  const rank = ({ kind, stuck }: Finding): number =>
    kind === 'deadlock' ? 0 : kind === 'orphaned' ? 1 : stuck ? 2 : 3;
  return rank(a) - rank(b) || b.blocked.length - a.blocked.length || b.lastedMillis - a.lastedMillis;
}
