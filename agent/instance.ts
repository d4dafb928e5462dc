import pg from 'pg';
import { Link } from './connect/link.js';
import { labelOf, type Endpoint } from './connect/target.js';
import { codeOf, InputError, messageOf, TimeoutError } from './errors.js';
import type { Site } from './host/site.js';
import type { BlindSpot, Engine, Instance } from './observation/types.js';
import { findLocalServer, serverProcesses } from './host/proc/postmaster.js';
import { startupsAreQueued } from './host/proc/titles.js';
import type { Names } from './sql/names.js';
import { HIDDEN_QUERY, observeRows } from './sql/rows.js';
import type { Session } from './sql/session.js';
import { readViews, type OwnViews } from './sql/views.js';
import { readWaitDetails } from './sql/wait-details.js';

/** What SQL showed, and when by `performance.now()`. */
export type Sighting = Pick<Site, 'instance' | 'address'> & { readAt?: number };

export type Reading =
  { views: OwnViews; session: Session; readAt: number } | { error: unknown; rejected: boolean };

/** Asking again at every look would fill the server's log, and can lock an account. */
const REJECTION_PAUSE_MILLIS = 15_000;

class StartupsQueued extends Error {}

/** Throws rather than let a connection join a queue that the process titles already show. */
export async function refuseIfStartupsQueue(endpoint: Endpoint, database: string): Promise<void> {
  // Finding which server is meant costs more than seeing that none has such a queue.
  if (!startupsAreQueued(serverProcesses(), database)) return;
  const local = await findLocalServer(endpoint);
  if (local && startupsAreQueued(local.children, database)) {
    throw new StartupsQueued(`new connections to database ${database} are waiting for a catalog lock`);
  }
}

/** Watches one postmaster over one connection. */
export class InstanceWatcher {
  readonly link: Link<Session>;
  engine: Engine | null = null;
  private rejection: { reading: Reading; at: number } | undefined;

  constructor(
    public endpoint: Endpoint,
    open: (signal: AbortSignal) => Promise<Session>,
    connectTimeoutMillis: number,
  ) {
    this.link = new Link(open, connectTimeoutMillis);
  }

  async read(): Promise<Reading> {
    if (this.rejection && performance.now() - this.rejection.at < REJECTION_PAUSE_MILLIS)
      return this.rejection.reading;
    try {
      return await this.link.use(async (session) => {
        [this.endpoint, this.engine] = [session.endpoint, session.engine];
        const views = await readViews(session);
        const readAt = performance.now();
        return { views: { ...views, ...(await readWaitDetails(session, views)) }, session, readAt };
      });
    } catch (error) {
      const reading = { error, rejected: isRejection(error) };
      this.rejection = reading.rejected ? { reading, at: performance.now() } : undefined;
      return reading;
    }
  }

  observe(reading: Reading, names: Names): Sighting {
    const instance: Instance = {
      server: labelOf(this.endpoint),
      host: this.endpoint.host,
      cluster: null,
      segment: null,
      source: 'none',
      failure: null,
      identity: null,
      clock: Date.now(),
      engine: this.engine,
      backends: [],
      locks: [],
      prepared: [],
      blockers: {},
      blindSpots: [],
    };
    if ('error' in reading) {
      instance.failure = reading.rejected ? 'rejected' : 'unavailable';
      instance.blindSpots.push(unreachable(reading.error));
      return { instance, address: { endpoint: this.endpoint } };
    }
    const { views, session } = reading;
    Object.assign(instance, observeRows(views, names), {
      source: 'sql',
      identity: `${views.self.serverStartedAt}/${session.settings.get('port')}`,
      port: Number(session.settings.get('port')),
      blindSpots: hiddenFromRole(views, session),
    });
    const { pid, clientPort, startedAt } = views.self;
    const ageMillis = views.clock - startedAt;
    return { instance, address: { backend: { pid, clientPort, ageMillis } }, readAt: reading.readAt };
  }
}

/** Refusals of who we are or what we asked for, as opposed to a server that is sick. */
function isRejection(error: unknown): boolean {
  if (error instanceof pg.DatabaseError) return /^(28|3D|42|22|08P01|0A)/.test(codeOf(error));
  return error instanceof InputError || /CERT|SSL|TLS|SIGNATURE/.test(codeOf(error) + messageOf(error));
}

function unreachable(error: unknown): BlindSpot {
  const what = `cannot be read: ${messageOf(error)}`;
  if (codeOf(error) === '53300') {
    return { what, fix: 'free a connection slot, or connect as a superuser, for whom some are reserved' };
  }
  if (error instanceof StartupsQueued || codeOf(error) === '55P03') {
    return { what, fix: 'connect to another database of this server: locks in all of them show from any' };
  }
  if (error instanceof TimeoutError || codeOf(error) === '57014') {
    return {
      what,
      fix: 'the server is frozen or overloaded, or a catalog is locked; for the last, connect to another of its databases',
    };
  }
  return {
    what,
    fix: isRejection(error)
      ? 'check the user, password, database and TLS settings, and pg_hba.conf'
      : 'check that the server is running, and its host and port',
  };
}

function hiddenFromRole(views: OwnViews, { engine, settings }: Session): BlindSpot[] {
  const spots: BlindSpot[] = [];
  const hidden = views.activity.some((row) => row.query?.toString() === HIDDEN_QUERY);
  if (hidden) {
    spots.push({
      what: "this role sees locks, but not other users' queries, states, wait events or parallel workers",
      fix:
        engine.family === 'greenplum6'
          ? 'connect as a superuser'
          : 'GRANT pg_monitor TO the role that waitgraph connects as',
      lacks: 'activity',
    });
  }
  if (settings.get('track_activities') === 'off') {
    spots.push({
      what: 'queries and states are not tracked',
      fix: 'set track_activities = on',
      lacks: 'activity',
    });
  }
  return spots;
}
