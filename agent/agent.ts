import { distinct } from './collections.js';
import { isLoopback, isSocket, labelOf, type Target } from './connect/target.js';
import type { EngineDriver, ServerWatch } from './engines/driver.js';
import { driverOf } from './engines/drivers.js';
import { Hosts } from './host/hosts.js';
import type { InstanceWatcher } from './instance.js';
import { watchNamedServer } from './named-server.js';
import { dropRepeatedLists } from './observation/peer-lists.js';
import type { Backend, Instance } from './observation/types.js';
import type { PlanSettings } from './sql/plan-settings.js';
import type { Session } from './sql/session.js';
import type { SignalAction } from './sql/signal.js';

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
  /** Those of the server, and of this backend's role and database. */
  planSettings(server: string, backend: Backend): Promise<PlanSettings>;
  close(): void;
}

/** Sees one server that the user named, and the instances behind it. */
export class ServerAgent implements Agent {
  private readonly watcher: InstanceWatcher;
  /** Both are absent until the server has answered. */
  private driver: EngineDriver | undefined;
  private watch: ServerWatch | undefined;

  constructor(
    readonly target: Target,
    readonly hosts = new Hosts(),
  ) {
    this.watcher = watchNamedServer(target);
  }

  async look(names: 'now' | 'later' = 'now'): Promise<Instance[]> {
    const reading = await this.watcher.read((session) => driverOf(session.engine).read(session));
    const observed =
      'error' in reading
        ? await (this.watch?.observe(reading, names) ?? [this.watcher.observeFailure(reading)])
        : await this.watchFor(reading.session).observe(reading, names);
    if (this.driver && !this.driver.host) return observed.map(({ instance }) => instance);
    this.hosts.discover(this.hostNames());
    await this.hosts.inspect(observed);
    // A smart shutdown waits for every session, and so for ours.
    for (const { instance } of observed)
      if (instance.phase?.name === 'stopping' && instance.source === 'sql')
        this.watcherOf(instance.server).link.disconnect();
    dropRepeatedLists(observed.map(({ instance }) => instance));
    return observed.map(({ instance }) => {
      if (this.driver?.host && !instance.postmaster && instance.source !== 'none')
        instance.blindSpots.push(this.driver.host.unseen);
      return instance;
    });
  }

  private watchFor(session: Session): ServerWatch {
    const driver = driverOf(session.engine);
    if (this.watch && driver === this.driver) return this.watch;
    this.watch?.close();
    this.driver = driver;
    return (this.watch = driver.watch(this.target, this.watcher, session));
  }

  /** A catalog's `localhost` is the host that we reach the coordinator on. */
  private hostNames(): string[] {
    const { endpoint } = this.watcher;
    const listed = this.watch?.hostNames ?? [];
    const names =
      listed.length > 0 ? listed.map((name) => (isLoopback(name) ? endpoint.host : name)) : [endpoint.host];
    return distinct(names).filter(
      (name) => !isLoopback(name) && !(name === endpoint.host && isSocket(endpoint)),
    );
  }

  askBlockers(server: string, pids: number[]): Promise<Record<number, number[]>> {
    return this.watcherOf(server).link.use((session) => driverOf(session.engine).askBlockers(session, pids));
  }

  signal(server: string, backend: Backend, action: Intervention, guard: string): Promise<boolean> {
    if (action === 'release') return this.hosts.release(server, backend.hold!.id, backend.pid);
    return this.watcherOf(server).link.use((session) =>
      driverOf(session.engine).signal(session, action, guard),
    );
  }

  async planSettings(server: string, backend: Backend): Promise<PlanSettings> {
    const { readPlanSettings } = await import('./sql/plan-settings.js');
    return this.watcherOf(server).link.use((session) => readPlanSettings(session, backend));
  }

  close(): void {
    this.watcher.link.close();
    this.watch?.close();
  }

  private watcherOf(server: string): InstanceWatcher {
    const watcher = labelOf(this.watcher.endpoint) === server ? this.watcher : this.watch?.watcherOf(server);
    if (!watcher) throw new Error(`${server} is no longer watched`);
    return watcher;
  }
}
