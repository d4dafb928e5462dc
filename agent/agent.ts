import { distinct } from './collections.js';
import { isLoopback, isSocket, labelOf, type Target } from './connect/target.js';
import { Cluster } from './engines/greenplum/cluster.js';
import { dropRepeatedLists } from './engines/greenplum/peer-lists.js';
import { Hosts } from './host/hosts.js';
import type { InstanceWatcher } from './instance.js';
import { watchNamedServer } from './named-server.js';
import type { Backend, BlindSpot, Instance } from './observation/types.js';
import type { Names } from './sql/names.js';
import { RowLockers } from './sql/row-lockers.js';
import { signalBackend, type SignalAction } from './sql/signal.js';
import { readBlockers } from './sql/views.js';

export type Intervention = SignalAction | 'release';

/** What the collector needs in order to watch one named server. */
export interface Agent {
  readonly target: Target;
  readonly hosts: Hosts;
  /**
   * Never throws, and never takes long: what it cannot see is a blind spot. The named server comes first.
   * With names `later`, ids stand in for those not known yet, which are fetched for the next look.
   */
  look(names?: 'now' | 'later'): Promise<Instance[]>;
  askBlockers(server: string, pids: number[]): Promise<Record<number, number[]>>;
  signal(server: string, backend: Backend, action: Intervention, guard: string): Promise<boolean>;
  close(): void;
}

const NOT_LOCAL: BlindSpot = {
  what: 'stopped backends, stalled clients and stuck parallel workers cannot be told from busy ones, and connections between backends can only be inferred: the processes are not visible here',
  fix: "run waitgraph on the server's host, or add --ssh",
  lacks: 'processes',
  minor: true,
};

const OTHER_HOST: BlindSpot = {
  what: 'motion, shared-scan and dispatch waits cannot be seen: the processes are on another host',
  fix: "add --ssh, to start an agent there as root or as the server's user",
  lacks: 'processes',
};

/** Sees one server that the user named, and the segments behind it. */
export class ServerAgent implements Agent {
  private readonly watcher: InstanceWatcher;
  private readonly names: Names;
  private readonly rowLockers = new RowLockers();
  private cluster: Cluster | undefined;

  constructor(
    readonly target: Target,
    readonly hosts = new Hosts(),
  ) {
    ({ watcher: this.watcher, names: this.names } = watchNamedServer(target));
  }

  async look(names: 'now' | 'later' = 'now'): Promise<Instance[]> {
    const reading = await this.watcher.read();
    const answered = 'views' in reading;
    if (answered) {
      const { engine, settings } = reading.session;
      if (engine.family !== 'postgresql') {
        this.cluster ??= new Cluster(
          this.target,
          this.watcher,
          engine,
          Number(settings.get('gp_contentid') ?? -1),
        );
      }
    }
    const segments = (await this.cluster?.readSegments(answered)) ?? [];
    // Object ids are the same on every segment, so the coordinator names them all.
    const segmentViews = segments.flatMap(({ reading: own, relayed }) =>
      'views' in own ? own.views : (relayed ?? []),
    );
    const readRows = this.rowLockers.note(answered && !this.cluster ? reading.views.locks : []);
    const learning = answered
      ? this.names.learn(this.watcher.link, reading.views, [reading.views, ...segmentViews], readRows)
      : [];
    const unnamed = names === 'now' ? await learning : [];
    if (answered) Object.assign(reading.views, { rowLockers: this.rowLockers.byWaiter() });

    const sighting = this.watcher.observe(reading, this.names);
    sighting.instance.blindSpots.push(...unnamed);
    const sightings = this.cluster?.observe(sighting, segments, this.names) ?? [sighting];
    this.hosts.discover(this.hostNames());
    await this.hosts.inspect(sightings);
    dropRepeatedLists(sightings.map(({ instance }) => instance));
    return sightings.map(({ instance }) => {
      if (!instance.postmaster && instance.source !== 'none')
        instance.blindSpots.push(instance.cluster ? OTHER_HOST : NOT_LOCAL);
      return instance;
    });
  }

  /** A catalog's `localhost` is the host that we reach the coordinator on. */
  private hostNames(): string[] {
    const { endpoint } = this.watcher;
    const listed = this.cluster?.hostNames ?? [];
    const names =
      listed.length > 0 ? listed.map((name) => (isLoopback(name) ? endpoint.host : name)) : [endpoint.host];
    return distinct(names).filter(
      (name) => !isLoopback(name) && !(name === endpoint.host && isSocket(endpoint)),
    );
  }

  askBlockers(server: string, pids: number[]): Promise<Record<number, number[]>> {
    return this.watcherOf(server).link.use((session) => readBlockers(session, pids));
  }

  signal(server: string, backend: Backend, action: Intervention, guard: string): Promise<boolean> {
    if (action === 'release') return this.hosts.release(server, backend.hold!.id, backend.pid);
    return this.watcherOf(server).link.use((session) => signalBackend(session, action, guard));
  }

  close(): void {
    this.watcher.link.close();
    this.names.close();
    this.cluster?.close();
  }

  private watcherOf(server: string): InstanceWatcher {
    const watcher =
      labelOf(this.watcher.endpoint) === server ? this.watcher : this.cluster?.watcherOf(server);
    if (!watcher) throw new Error(`${server} is no longer watched`);
    return watcher;
  }
}
