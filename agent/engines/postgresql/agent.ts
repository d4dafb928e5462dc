import pg from 'pg';
import type { Agent, PlanSettings, SignalAction, SignalRights } from '../../agent.js';
import { distinct } from '../../collections.js';
import { isLoopback, isSocket, labelOf } from '../../connect/endpoint.js';
import type { Link } from '../../connect/link.js';
import type { Target } from './connect/target.js';
import { RefusedError } from '../../errors.js';
import { Hosts } from '../../host/hosts.js';
import type { InstanceWatcher } from './family/instance.js';
import { dropRepeatedLists } from '../../observation/peer-lists.js';
import { hostPidOf, type Backend, type Instance, type PlanReading } from '../../observation/types.js';
import { watchNamedServer } from './family/open-session.js';
import type { Session } from './sql/session.js';
import { signalBackend } from './sql/signal.js';
import { readBlockers } from './sql/views.js';
import type { EngineDriver, ServerWatch } from './family/driver.js';
import { driverOf } from './family/drivers.js';

/** The admin database of every PgBouncer. */
const CONSOLE = 'pgbouncer';
/** Nobody should be told to install symbols for one of these. */
const WITHOUT_PLAN =
  /^\s*(alter|drop|(auto)?vacuum|analyze|lock|truncate|reindex|cluster|commit|start_replication|create (unique )?index)\b[^;]*(;\s*)?$/i;

/** Sees a server that speaks PostgreSQL's protocol. Its driver has what differs between such engines. */
export class PostgresqlAgent implements Agent {
  readonly qualifier: string;
  readonly isPooler: boolean;
  private readonly watcher: InstanceWatcher;
  /** Both are absent until the server has answered. */
  private driver: EngineDriver | undefined;
  private watch: ServerWatch | undefined;

  constructor(
    readonly given: string,
    private readonly target: Target,
    readonly hosts = new Hosts(),
  ) {
    this.qualifier = target.database;
    this.isPooler = target.database === CONSOLE;
    this.watcher = watchNamedServer(target);
  }

  async look(names: 'now' | 'later' = 'now'): Promise<Instance[]> {
    const reading = await this.watcher.read((session) => driverOf(session.engine).read(session));
    const observed =
      'error' in reading
        ? await (this.watch?.observe(reading, names) ?? [this.watcher.observeFailure(reading)])
        : await this.watchFor(reading.session).observe(reading, names);
    const instances = observed.map(({ instance }) => instance);
    const host = this.driver?.host;
    if (this.driver && !host) return instances;
    this.hosts.discover(this.hostNames());
    await this.hosts.inspect(observed);
    for (const { phase, source, server, postmaster, blindSpots } of instances) {
      // A smart shutdown waits for every session, and so for ours.
      if (phase?.name === 'stopping' && source === 'sql') this.linkTo(server).disconnect();
      if (host && !postmaster && source !== 'none') blindSpots.push(host.unseen);
    }
    dropRepeatedLists(instances);
    return instances;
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

  /** Greenplum 6 has no pg_blocking_pids. */
  namesBlockers({ source, engine }: Instance): boolean {
    return source === 'sql' && engine !== null && engine.versionNumber >= 90600;
  }

  askBlockers(server: string, pids: number[]): Promise<Record<number, number[]>> {
    return this.linkTo(server).use((session) => readBlockers(session, pids));
  }

  async signal(server: string, action: SignalAction, precondition: string): Promise<boolean> {
    try {
      return await this.linkTo(server).use((session) => signalBackend(session, action, precondition));
    } catch (error) {
      if (!(error instanceof pg.DatabaseError)) throw error;
      // From PostgreSQL 16, only the detail says which right is missing.
      throw new RefusedError([error.message, error.detail?.replace(/\.$/, '')].filter(Boolean).join(': '));
    }
  }

  async signalRights(): Promise<SignalRights> {
    const { readSignalRights } = await import('./sql/signal-rights.js');
    return this.watcher.link.use(readSignalRights);
  }

  mayHavePlan({ state, query }: Backend): boolean {
    return state === 'active' && !WITHOUT_PLAN.test(query ?? '');
  }

  async readPlan({ server, source, engine, postmaster }: Instance, backend: Backend): Promise<PlanReading> {
    const startedAt = backend.queryStartedAt;
    if (!postmaster)
      return {
        unread: 'its process is not visible here',
        fix: "run waitgraph on the server's host, or add --ssh",
      };
    if (!engine || source !== 'sql' || startedAt === null)
      return { unread: 'the server has not said which statement it runs', fix: null };
    return this.hosts.readPlan(server, {
      engine,
      postmaster: postmaster.pid,
      pid: hostPidOf(backend),
      startedAt,
    });
  }

  async planSettings(server: string, backend: Backend): Promise<PlanSettings> {
    const { readPlanSettings } = await import('./sql/plan-settings.js');
    return this.linkTo(server).use((session) => readPlanSettings(session, backend));
  }

  close(): void {
    this.watcher.link.close();
    this.watch?.close();
  }

  private linkTo(server: string): Link<Session> {
    const watchers = [this.watcher, ...(this.watch?.watchers ?? [])];
    const watcher = watchers.find(({ endpoint }) => labelOf(endpoint) === server);
    if (!watcher) throw new Error(`${server} is no longer watched`);
    return watcher.link;
  }
}
