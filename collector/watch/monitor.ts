import { setTimeout as sleep } from 'node:timers/promises';
import type { Agent, PlanSettings, SignalRights } from '../../agent/agent.js';
import { distinct, groupBy } from '../../agent/collections.js';
import { messageOf, within } from '../../agent/errors.js';
import type { Instance, Look } from '../../agent/observation/types.js';
import type { ProbeEvent } from '../../agent/probes/event.js';
import type { TraceListener } from '../../agent/probes/request.js';
import type { SignalScope } from '../engines/engine-rules.js';
import { isProcess, ownerOf, type Node } from '../graph/node.js';
import type { Stacks } from '../stacks/stacks.js';
import type { TraceSelection } from '../tracing/stream.js';
import type { Tracker, Update } from '../tracker/tracker.js';
import type { Intervention } from '../verdict/intervention.js';
import { linked } from '../verdict/plain.js';
import type { Criteria, LinkedVerdict } from '../verdict/verdict.js';
import { PlanReads } from './plan-reads.js';
import type { SkewReads } from './skew-reads.js';

/** Long enough for a lost interconnect packet to be sent again, and for any running process to get a core. */
export const LOOK_GAP_MILLIS = 500;
const QUESTIONS_PER_ROUND = 16;
const QUESTION_BUDGET_MILLIS = 1000;

interface SnapshotOptions {
  /** Makes use of the first pause. */
  meanwhile?: (first: Look) => Promise<unknown>;
  /** A pid. The last look also gets the plan that its session is running. */
  plansOf?: number;
}

/** Drives the agents and hands their looks to the tracker. This is where the collector's I/O is. */
export class Monitor {
  /** From the first look on. */
  tracker: Tracker | undefined;
  private readonly agentOfServer = new Map<string, Agent>();
  private readonly plans = new PlanReads((server) => this.agentOfServer.get(server)!);
  /** Each agent's named server, in the last look. */
  private named: { agent: Agent; instance: Instance }[] = [];
  private skews: SkewReads | undefined;
  private lookedAt = 0;
  private lookMillis = 0;
  /** The looks behind the last verdict, the older first. */
  looks: Look[] = [];
  /** What the last look brought. */
  update: Update | undefined;

  constructor(
    private readonly agents: Agent[],
    private readonly criteria: Criteria = {},
    readonly lookGapMillis = LOOK_GAP_MILLIS,
  ) {}

  get latest(): LinkedVerdict | undefined {
    return this.update && linked(this.update.verdict);
  }

  get millisSinceLook(): number {
    return performance.now() - this.lookedAt;
  }

  /** In the last look. */
  get havePoolersAnswered(): boolean {
    return (this.latest?.instances ?? []).every(
      ({ server, failure }) => !failure || !this.agentOfServer.get(server)?.isPooler,
    );
  }

  /** Takes one look. Callers leave at least `lookGapMillis` between two, as WatchLoop does. */
  async next(): Promise<LinkedVerdict> {
    return linked((await this.take()).verdict);
  }

  /** The same, with all that the look has brought. */
  async take(names: 'now' | 'later' = 'now', plansOf?: number): Promise<Update> {
    const startedAt = performance.now();
    const seen = await Promise.all(
      this.agents.map(async (agent) => (await agent.look(names)).map((instance) => ({ agent, instance }))),
    );
    this.lookedAt = performance.now();
    this.lookMillis = this.lookedAt - startedAt;
    this.named = seen.flatMap((sightings) => sightings.slice(0, 1));
    const unique = withoutRepeats(withConsolesApart(seen.flat()));
    for (const { agent, instance } of unique) this.agentOfServer.set(instance.server, agent);
    const look = { takenAt: Date.now(), instances: unique.map(({ instance }) => instance) };
    // The first look does not wait for the rules to load, since there is time for that before the second.
    const { Tracker } = await import('../tracker/tracker.js');
    const tracker = (this.tracker ??= new Tracker(this.criteria));
    const update = await tracker.nextAsking(look, {
      blockers: (waiters) => this.addBlockers(waiters),
      plans: async (hung, draft) => {
        await this.plans.addForHangs(hung);
        if (draft.confirmed && draft.queries.length > 0) {
          const { SkewReads } = await import('./skew-reads.js');
          await (this.skews ??= new SkewReads((server) => this.agentOfServer.get(server)!)).add(
            draft,
            plansOf,
          );
        }
        if (plansOf === undefined || tracker.isInDoubt) return;
        const asked = draft.nodes.filter(({ backend }) => backend?.pid === plansOf);
        await Promise.all(asked.map((node) => this.plans.add(ownerOf(node))));
      },
    });
    this.looks = [...this.looks.slice(-1), look];
    return (this.update = update);
  }

  /** One verdict, from two looks unless they leave it in doubt. */
  async snapshot({ meanwhile, plansOf }: SnapshotOptions = {}): Promise<LinkedVerdict> {
    const first = await this.take('later');
    if (first.look.instances.every(({ source }) => source === 'none')) return linked(first.verdict);
    await Promise.all([sleep(this.lookGapMillis - this.millisSinceLook), meanwhile?.(first.look)]);
    for (; ; await sleep(this.lookGapMillis)) {
      const { verdict } = await this.take('now', plansOf);
      if (!this.tracker?.isInDoubt) return linked(verdict);
    }
  }

  /** False if the target is no longer as it was seen, or fails one of the further `conditions` on pg_stat_activity. */
  async signal(
    target: Node,
    action: Intervention,
    scope?: SignalScope,
    conditions: string[] = [],
  ): Promise<boolean> {
    const { server } = target.instance;
    if (!isProcess(target)) return false;
    const [agent, { hold, pid }] = [this.agentOfServer.get(server)!, target.backend];
    if (action === 'release') return hold !== undefined && agent.hosts.release(server, hold.id, pid);
    const { preconditionFor } = await import('../advice/steps.js');
    const precondition = [preconditionFor(target, scope), ...conditions].join(' AND ');
    return agent.signal(server, action, precondition);
  }

  /** Only servers that have just answered are asked: another failed login could lock an account. */
  signalRights(): Promise<(SignalRights & { server: string })[]> {
    const unknown = (error: unknown): SignalRights => ({
      heading: `Whom this role may cancel and terminate is not known: ${messageOf(error)}`,
      rights: [],
    });
    return Promise.all(
      this.named
        .filter(({ instance: { source, pooler } }) => source === 'sql' && !pooler)
        .map(async ({ agent, instance: { server } }) => ({
          server,
          ...(await agent.signalRights().catch(unknown)),
        })),
    );
  }

  /** Pauses, for a moment each, the processes of these nodes' findings, or else of their sessions. */
  async stacks(around: Node[]): Promise<Stacks> {
    const verdict = this.latest!;
    const { processesAround, summariseStacks } = await import('../stacks/stacks.js');
    const nodes = distinct(around.flatMap((node) => processesAround(verdict, node)));
    // All agents have the same hosts.
    const stacks = await this.agents[0]!.hosts.stacks(
      nodes.map(({ instance, backend }) => ({ instance, pid: backend!.pid })),
    );
    return summariseStacks(verdict, new Map(nodes.map((node, index) => [node, stacks[index]!])));
  }

  planSettings({ instance: { server }, backend }: Node): Promise<PlanSettings> {
    return this.agentOfServer.get(server)!.planSettings(server, backend!);
  }

  /** Streams the probe events of every watched server until `signal` aborts. One that fails ends them all. */
  async trace(
    selection: TraceSelection,
    listener: TraceListener<ProbeEvent>,
    signal: AbortSignal,
  ): Promise<void> {
    const { traceServer } = await import('../tracing/stream.js');
    const failure = new AbortController();
    const ending = AbortSignal.any([signal, failure.signal]);
    await Promise.all(
      distinct(this.agentOfServer.size > 0 ? this.agentOfServer.values() : this.agents).map(
        async ({ given, hosts }) =>
          // An agent that cannot be used is a blind spot of every look already.
          traceServer(given, selection, listener, ending, await hosts.probeHosts(() => undefined)).catch(
            (error: unknown) => failure.abort(error),
          ),
      ),
    );
    failure.signal.throwIfAborted();
  }

  close(): void {
    for (const agent of this.agents) agent.close();
  }

  /** What the server says of the first few of these waiters. */
  async askBlockers(instance: Instance, waiters: Node[]): Promise<Record<number, number[]>> {
    if (!this.namesBlockers(instance)) return {};
    const pids = waiters.slice(0, QUESTIONS_PER_ROUND).map((node) => node.backend!.pid);
    const answer = this.agentOfServer.get(instance.server)!.askBlockers(instance.server, pids);
    // A distant server is as slow to answer a question as it was to be looked at.
    return within(QUESTION_BUDGET_MILLIS + this.lookMillis, answer, 'no answer');
  }

  private namesBlockers(instance: Instance): boolean {
    return this.agentOfServer.get(instance.server)?.namesBlockers(instance) ?? false;
  }

  private async addBlockers(waiters: Node[]): Promise<boolean> {
    const answerable = waiters.filter(({ instance }) => this.namesBlockers(instance));
    const answers = await Promise.allSettled(
      [...groupBy(answerable, (node) => node.instance)].map(async ([instance, nodes]) => {
        Object.assign(instance.blockers, await this.askBlockers(instance, nodes));
      }),
    );
    return answers.length > 0 && answers.every(({ status }) => status === 'fulfilled');
  }
}

/** A pooler's console has the address of any server that is watched through that pooler. */
function withConsolesApart<T extends { agent: Agent; instance: Instance }>(sightings: T[]): T[] {
  for (const { agent, instance } of sightings) {
    const isShared = (other: T): boolean =>
      other.instance.server === instance.server && other.agent.qualifier !== agent.qualifier;
    if (instance.pooler && sightings.some(isShared)) instance.server += `/${agent.qualifier}`;
  }
  return sightings;
}

/** A server named twice, say through two of its databases, counts once: by the name that got through. */
function withoutRepeats<T extends { instance: Instance }>(sightings: T[]): T[] {
  const known = new Set<string | null>();
  const repeats = new Set<T>();
  for (const sighting of sightings.toSorted(
    (a, b) => Number(a.instance.failure !== null) - Number(b.instance.failure !== null),
  )) {
    const { server, identity } = sighting.instance;
    if (known.has(server) || (identity && known.has(identity))) repeats.add(sighting);
    known.add(server).add(identity);
  }
  return sightings.filter((sighting) => !repeats.has(sighting));
}
