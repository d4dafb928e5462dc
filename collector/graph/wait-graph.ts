import { groupBy, remember } from '../../agent/collections.js';
import {
  hostPidOf,
  isSeenFromOutside,
  isUninterruptible,
  type Backend,
  type BlindSpot,
  type Instance,
  type Lock,
  type Look,
} from '../../agent/observation/types.js';
import { servedLocks } from './claims.js';
import { hasEvent, sessionKey, type Node, type NodeKind, type Process, type WithEvent } from './node.js';

/** Start times taken from /proc are only this exact. */
const SAME_START_MILLIS = 100;
/** A stuck UDP sender still wakes 50 times a second, for about 1% of a core. */
const BUSY_SHARE_OF_A_CORE = 0.1;

/** Two consecutive looks, indexed, and the graph that the kinds of waits build from them. */
export class WaitGraph {
  readonly processes: Process[] = [];
  /** Those who wait in a pooler, and have no process yet. */
  readonly queuedClients: Node[] = [];
  readonly withEvents: WithEvent[];
  readonly blindSpots: (BlindSpot & { instance: Instance })[] = [];
  /** The processes of each session that spans several instances. */
  readonly sessions = new Map<string, Process[]>();
  /** The nodes that are no processes, by id. */
  readonly things = new Map<string, Node>();
  private byId: Map<string, Process> | undefined;
  private readonly earlierInstances: Map<string, Instance>;
  private readonly byInstance = new Map<Instance, Process[]>();
  private readonly byPid = new Map<Instance, Map<number, Process>>();
  private readonly derived = new Map<unknown, unknown>();
  readonly gapMillis: number;
  private byClient: Map<string | null, Process[]> | undefined;

  constructor(
    before: Look | undefined,
    readonly now: Look,
  ) {
    this.gapMillis = now.takenAt - (before?.takenAt ?? now.takenAt);
    this.earlierInstances = new Map(before?.instances.map((instance) => [instance.server, instance]));
    for (const instance of now.instances) {
      const prefix = `${instance.server}/`;
      const processes = instance.backends.map((backend) =>
        newNode(prefix + backend.pid, 'backend', `pid ${backend.pid}`, instance, backend),
      );
      const byPid = new Map<number, Process>();
      processes.forEach((node) => {
        byPid.set(node.backend.pid, node);
        this.processes.push(node);
      });
      const earlier = this.earlier(instance);
      earlier?.backends.forEach((backend) => {
        const node = byPid.get(backend.pid);
        if (node && isSameProcess(node.backend, backend)) node.earlier = backend;
      });
      // Whoever got a lock during the look before did wait in it.
      for (const lock of earlier ? servedLocks(earlier) : []) {
        const node = byPid.get(lock.pid!);
        if (node) markAsHavingWaited(node, lock);
      }
      this.byInstance.set(instance, processes);
      this.byPid.set(instance, byPid);
    }
    this.withEvents = this.processes.filter(hasEvent);
  }

  get nodes(): Node[] {
    return [...this.processes, ...this.things.values()];
  }

  node(id: string): Node | undefined {
    this.byId ??= new Map(this.processes.map((node) => [node.id, node]));
    return this.byId.get(id) ?? this.things.get(id);
  }

  /** Works something out once for this graph, however many rules ask. */
  derive<T>(compute: (graph: WaitGraph) => T): T {
    if (!this.derived.has(compute)) this.derived.set(compute, compute(this));
    return this.derived.get(compute) as T;
  }

  /** The same instance in the look before, if it was seen in the same way. */
  earlier(instance: Instance): Instance | undefined {
    const earlier = this.earlierInstances.get(instance.server);
    return earlier?.source === instance.source && earlier.identity === instance.identity
      ? earlier
      : undefined;
  }

  process(instance: Instance, pid: number): Process | undefined {
    return this.byPid.get(instance)?.get(pid);
  }

  processesOf(instance: Instance): readonly Process[] {
    return this.byInstance.get(instance) ?? [];
  }

  ofType(instance: Instance, type: string): Process | undefined {
    return this.processesOf(instance).find(({ backend }) => backend.type === type);
  }

  /** The process, of any watched server, that has this pid on the host of `neighbour`. */
  localProcess(neighbour: Instance, pid: number): Process | undefined {
    const machine = neighbour.postmaster?.machine;
    return this.now.instances
      .filter(({ postmaster }) => postmaster && postmaster.machine === machine)
      .map((instance) =>
        isSeenFromOutside(instance)
          ? this.derive(byHostPid).get(`${machine} ${pid}`)
          : this.process(instance, pid),
      )
      .find(Boolean);
  }

  /** The backends whose client is at this `address:port`. */
  withClient(client: string): Process[] {
    this.byClient ??= groupBy(
      this.processes.filter(({ owner }) => !owner),
      ({ backend }) => backend.client,
    );
    return this.byClient.get(client) ?? [];
  }

  sessionOf(node: Process): Process[] {
    return this.sessions.get(sessionKey(node)) ?? [node];
  }

  /** A node that is not a process. Asking again with the same key gives the same node. */
  thing(instance: Instance, kind: NodeKind, key: string, fields: Pick<Node, 'label'> & Partial<Node>): Node {
    const id = `${instance.server}/${kind}/${key}`;
    return remember(this.things, id, () =>
      Object.assign(newNode(id, kind, fields.label, instance, undefined), fields),
    );
  }

  /** Stands for many targets, so that N waiters on M targets cost N + M edges. */
  group(instance: Instance, key: string, label: string, needs: 'all' | 'any', members: () => Node[]): Node {
    const node = this.thing(instance, 'group', key, { label });
    node.wait ??= {
      kind: 'group',
      needs,
      on: members(),
      what: label,
      evidence: 'observed',
      waitedMillis: null,
      timing: 'exact',
      signature: '',
    };
    return node;
  }

  /** Those of these nodes that some wait is on. */
  awaitedAmong<T extends Node>(nodes: T[]): T[] {
    if (nodes.length === 0) return [];
    const awaited = new Set<Node>();
    this.nodes.forEach(({ wait }) => wait?.on.forEach((target) => awaited.add(target)));
    return nodes.filter((node) => awaited.has(node));
  }

  /** Whether the kernel saw it run between the looks. */
  usedProcessor({ backend, earlier }: Pick<Node, 'backend' | 'earlier'>): boolean {
    const now = backend?.process;
    const before = earlier?.process;
    if (!now || !before) return false;
    return (
      (now.state === 'R' && before.state === 'R') ||
      isUninterruptible(now) ||
      isUninterruptible(before) ||
      now.cpuMillis - before.cpuMillis > BUSY_SHARE_OF_A_CORE * this.gapMillis
    );
  }
}

const byHostPid = ({ processes }: WaitGraph): Map<string, Process> =>
  new Map(
    processes
      .filter(({ backend }) => backend.process?.hostPid)
      .map((node) => [`${node.instance.postmaster?.machine} ${hostPidOf(node.backend)}`, node]),
  );

function isSameProcess(now: Backend, before: Backend): boolean {
  const ticks = now.process?.startTicks;
  return (
    (ticks !== undefined && ticks === before.process?.startTicks) ||
    Math.abs((before.startedAt ?? 0) - (now.startedAt ?? 0)) < SAME_START_MILLIS
  );
}

/** With the common fields from the start, nearly all nodes have one shape, which keeps a cluster of 20,000 quick. */
const newNode = <B extends Backend | undefined>(
  id: string,
  kind: NodeKind,
  label: string,
  instance: Instance,
  backend: B,
): Node & { backend: B } => ({
  id,
  kind,
  label,
  instance,
  backend,
  earlier: undefined,
  wait: null,
  owner: undefined,
  session: undefined,
  activity: undefined,
  processor: undefined,
  event: undefined,
  seen: undefined,
});

export function inSameStatement({ backend, earlier }: Node): boolean {
  return (
    earlier !== undefined &&
    earlier.queryStartedAt === backend?.queryStartedAt &&
    earlier.state === backend.state
  );
}

/** For a wait for `lock` that the look before did not show. */
export function markAsHavingWaited(node: Node, { type }: Lock): void {
  node.earlier &&= { ...node.earlier, waitEvent: { type: 'Lock', name: type } };
}

/** Or in none, in both looks. */
export const inSameTransaction = ({ backend, earlier }: Process): boolean =>
  backend.transactionStartedAt === earlier?.transactionStartedAt;

/** It has neither begun nor ended a statement since the look before. */
export const inSameState = ({ backend, earlier }: Process): boolean =>
  backend.stateChangedAt === earlier?.stateChangedAt;

export function hasSameWaitEvent(node: Process): boolean {
  return inSameStatement(node) && node.backend.waitEvent?.name === node.earlier?.waitEvent?.name;
}
