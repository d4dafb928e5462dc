import { groupBy, remember } from '../../agent/collections.js';
import {
  isIdle,
  isStopped,
  type Backend,
  type BlindSpot,
  type Instance,
  type Look,
  type Peer,
  type PeerListKey,
} from '../../agent/observation/types.js';
import type { Activity, Node, NodeKind } from './node.js';
import { ruleOf } from '../engines/postgresql/passive-events.js';

/** Start times taken from /proc are only this exact. */
const SAME_START_MILLIS = 100;
/** A stuck UDP sender still wakes 50 times a second, for about 1% of a core. */
const BUSY_SHARE_OF_A_CORE = 0.1;

/** Two consecutive looks, indexed, and the graph that the rules build from them. */
export class WaitGraph {
  readonly nodes = new Map<string, Node>();
  readonly processes: Node[] = [];
  /** Those that show a wait event. */
  readonly withEvents: Node[];
  readonly blindSpots: (BlindSpot & { instance: Instance })[] = [];
  /** The processes of each Greenplum session. */
  readonly sessions: Map<string, Node[]>;
  private readonly earlierInstances: Map<string, Instance>;
  private readonly segments = new Map<string, Instance>();
  private readonly peerLists: Map<PeerListKey, Peer[]>;
  private readonly gapMillis: number;
  private byClient: Map<string | null, Node[]> | undefined;

  constructor(
    before: Look | undefined,
    readonly now: Look,
  ) {
    this.gapMillis = now.takenAt - (before?.takenAt ?? now.takenAt);
    this.earlierInstances = new Map(before?.instances.map((instance) => [instance.server, instance]));
    this.peerLists = new Map(now.instances.flatMap(({ peerLists = {} }) => Object.entries(peerLists)));
    for (const instance of now.instances) {
      if (instance.cluster) this.segments.set(`${instance.cluster}/${instance.segment}`, instance);
      const earlier = new Map(this.earlier(instance)?.backends.map((backend) => [backend.pid, backend]));
      for (const backend of instance.backends) this.addProcess(instance, backend, earlier.get(backend.pid));
    }
    this.withEvents = this.processes.filter(({ backend }) => backend!.waitEvent);
    this.sessions = groupBy(
      this.processes.filter((node) => sessionKey(node) !== ''),
      sessionKey,
    );
    for (const members of this.sessions.values()) nameSession(members);
    for (const node of this.processes) {
      const leader = node.backend!.leaderPid && this.process(node.instance, node.backend!.leaderPid);
      if (leader && leader !== node && !node.owner)
        Object.assign(node, { owner: leader, label: `worker ${node.backend!.pid}` });
    }
  }

  /** The same instance in the look before, if it was seen in the same way. */
  earlier(instance: Instance): Instance | undefined {
    const earlier = this.earlierInstances.get(instance.server);
    return earlier?.source === instance.source && earlier.identity === instance.identity
      ? earlier
      : undefined;
  }

  process(instance: Instance, pid: number): Node | undefined {
    return this.nodes.get(`${instance.server}/${pid}`);
  }

  processesOf(instance: Instance): Node[] {
    return instance.backends.map(({ pid }) => this.process(instance, pid)!);
  }

  ofType(instance: Instance, type: string): Node | undefined {
    return this.processesOf(instance).find(({ backend }) => backend!.type === type);
  }

  /** The process, of any watched server, that has this pid on the host of `neighbour`. */
  localProcess(neighbour: Instance, pid: number): Node | undefined {
    const machine = neighbour.postmaster?.machine;
    return this.now.instances
      .filter(({ postmaster }) => postmaster && postmaster.machine === machine)
      .map((instance) => this.process(instance, pid))
      .find(Boolean);
  }

  /** The backends whose client is at this `address:port`. */
  withClient(client: string): Node[] {
    this.byClient ??= groupBy(
      this.processes.filter(({ owner }) => !owner),
      ({ backend }) => backend!.client,
    );
    return this.byClient.get(client) ?? [];
  }

  segment(neighbour: Instance, segment: number): Instance | undefined {
    return this.segments.get(`${neighbour.cluster}/${segment}`);
  }

  peers(list: PeerListKey): Peer[] {
    return this.peerLists.get(list) ?? [];
  }

  sessionOf(node: Node): Node[] {
    return this.sessions.get(sessionKey(node)) ?? [node];
  }

  /** A node that is not a process. Asking again with the same key gives the same node. */
  thing(instance: Instance, kind: NodeKind, key: string, fields: Pick<Node, 'label'> & Partial<Node>): Node {
    const id = `${instance.server}/${kind}/${key}`;
    return remember(this.nodes, id, () => ({ id, kind, instance, wait: null, ...fields }));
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

  /** Whether the kernel saw it run between the looks. */
  usedProcessor({ backend, earlier }: Pick<Node, 'backend' | 'earlier'>): boolean {
    const [now, before] = [backend?.process, earlier?.process];
    if (!now || !before) return false;
    const states = now.state + before.state;
    return (
      states === 'RR' ||
      states.includes('D') ||
      now.cpuMillis - before.cpuMillis > BUSY_SHARE_OF_A_CORE * this.gapMillis
    );
  }

  private addProcess(instance: Instance, backend: Backend, candidate: Backend | undefined): void {
    const same =
      candidate && Math.abs((candidate.startedAt ?? 0) - (backend.startedAt ?? 0)) < SAME_START_MILLIS;
    const node: Node = {
      id: `${instance.server}/${backend.pid}`,
      kind: 'backend',
      label: `pid ${backend.pid}`,
      instance,
      backend,
      earlier: same ? candidate : undefined,
      wait: null,
    };
    node.activity = this.activityOf(node);
    this.nodes.set(node.id, node);
    this.processes.push(node);
  }

  private activityOf(node: Node): Activity {
    const backend = node.backend!;
    const event = backend.waitEvent;
    // A debugger or strace stops a process for an instant at a time.
    if (isStopped(backend.process) && isStopped(node.earlier?.process)) return 'stopped';
    const [process, earlier] = [backend.process, node.earlier?.process];
    if (process?.state === 'D' && earlier?.state === 'D' && process.sleeps === earlier.sleeps)
      return 'in I/O';
    if (isIdle(backend)) return backend.state === 'idle' ? 'idle' : 'idle in transaction';
    if (backend.state === 'disabled' || (backend.state === null && backend.type === null)) return 'unseen';
    const by = ruleOf(event)?.by;
    if (by === 'a timer') return 'sleeping';
    if (backend.session === null)
      return by === 'nobody: it is idle' ? 'idle' : !event || by === 'itself' ? 'working' : 'waiting';

    // Greenplum reports few of its waits, so an executor is known by what it does.
    const [now, before] = [backend.executor?.memory, node.earlier?.executor?.memory];
    if (this.usedProcessor(node)) return 'working';
    if (!now) return 'unseen';
    const still =
      before && now.progress !== null && now.progress === before.progress && !now.wait && !before.wait;
    const asleep = backend.process?.state === 'S' && node.earlier?.process?.state === 'S';
    return still && asleep && !event && inSameStatement(node) ? 'sleeping' : 'working';
  }
}

export function inSameStatement({ backend, earlier }: Node): boolean {
  return (
    earlier !== undefined &&
    earlier.queryStartedAt === backend!.queryStartedAt &&
    earlier.state === backend!.state
  );
}

export function hasSameWaitEvent(node: Node): boolean {
  return inSameStatement(node) && node.backend!.waitEvent?.name === node.earlier!.waitEvent?.name;
}

/** Empty outside Greenplum. */
export function sessionKey({ instance, backend }: Node): string {
  return backend?.session ? `${instance.cluster ?? instance.server}/session/${backend.session}` : '';
}

export const segmentName = (segment: number | null): string =>
  segment === -1 ? 'the coordinator' : `seg${segment}`;

/** Executors can run on the coordinator's instance too, but the backend that started them is older. */
function nameSession(members: Node[]): void {
  const [coordinator] = members
    .filter((node) => node.instance.segment === -1)
    .sort((a, b) => (a.backend!.startedAt ?? 0) - (b.backend!.startedAt ?? 0));
  for (const node of members) {
    if (node === coordinator || node.instance.segment === null) continue;
    const { executor, pid } = node.backend!;
    const where = segmentName(node.instance.segment);
    node.owner = coordinator;
    node.label = executor?.slice ? `slice ${executor.slice} on ${where}` : `executor ${pid} on ${where}`;
  }
}
