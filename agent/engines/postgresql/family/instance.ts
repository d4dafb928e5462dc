import pg from 'pg';
import type { Endpoint } from '../../../connect/endpoint-schema.js';
import { labelOf } from '../../../connect/endpoint.js';
import { Link } from '../../../connect/link.js';
import { RefusalPause, type Failure } from '../../../connect/refusal-pause.js';
import type { ClientConnection } from '../connect/open.js';
import { isPoolerFull, queuedInPooler } from '../connect/poolers.js';
import { targetVia, type Target } from '../connect/target.js';
import { codeOf, InputError, messageOf, TimeoutError } from '../../../errors.js';
import type { ObservedInstance } from '../../../host/inspection.js';
import { findLocalServer, serverProcesses } from '../../../host/proc/postmaster.js';
import { stuckAmong, suspectsAmong } from '../../../host/proc/stuck-monitors.js';
import { startupsAreQueued } from '../../../host/proc/titles.js';
import { bareInstance, type BlindSpot, type Instance } from '../../../observation/types.js';
import { dialectOf, type Session } from '../sql/session.js';

export type Reading<Facts> = (Facts & { session: Session }) | Failure;

class StartupsQueued extends Error {}
class BackendsStuck extends Error {}

/** Throws rather than let a connection join those that this host already shows to hang. */
export async function refuseIfConnectionsHang(
  endpoint: Endpoint,
  login: Pick<Target, 'user' | 'database'>,
): Promise<void> {
  const { database } = login;
  // Finding which server is meant costs more than seeing that none has such connections.
  const suspects = suspectsAmong(serverProcesses(), login);
  if (suspects.length === 0 && !startupsAreQueued(serverProcesses(), database)) return;
  const local = await findLocalServer(endpoint);
  if (!local) return;
  if (startupsAreQueued(local.children, database))
    throw new StartupsQueued(`new connections to database ${database} are waiting for a catalog lock`);
  const stuck = await stuckAmong(suspects.filter(({ parent }) => parent === local.postmaster.pid));
  if (stuck.length === 0) return;
  const who =
    stuck.length > 1
      ? `${stuck.length} earlier connections (such as pid ${stuck[0]}) are`
      : `an earlier connection (pid ${stuck[0]}) is`;
  throw new BackendsStuck(
    `${who} stuck on a lock inside the server that waitgraph's statements need, so it opens no other`,
  );
}

/** Watches one server, of any engine, over one connection. */
export class InstanceWatcher {
  readonly link: Link<Session>;
  /** The one that was last read, which may have ended since. */
  private lastSession: Session | undefined;
  private readonly refusals = new RefusalPause(isRejection);

  constructor(
    public endpoint: Endpoint,
    open: (signal: AbortSignal) => Promise<Session>,
    connectTimeoutMillis: number,
  ) {
    this.link = new Link(open, connectTimeoutMillis);
  }

  read<Facts>(read: (session: Session) => Promise<Facts>): Promise<Reading<Facts>> {
    return this.refusals.attempt(() =>
      this.link.use(async (session) => {
        [this.endpoint, this.lastSession] = [session.endpoint, session];
        return { ...(await read(session)), session };
      }),
    );
  }

  /** Connects to another database of this server, once it has answered. */
  async openDatabase(target: Target, database: string, signal: AbortSignal): Promise<ClientConnection> {
    const { endpoint, lastSession } = this;
    if (!lastSession) throw new Error('the server has not answered yet');
    return dialectOf(lastSession).openDatabase(targetVia(target, endpoint, database), endpoint, signal);
  }

  /** The instance with nothing seen in it. */
  blank(): Instance {
    const { endpoint, lastSession } = this;
    return { ...bareInstance(labelOf(endpoint), endpoint.host), engine: lastSession?.engine ?? null };
  }

  blindSpotOf({ error }: Failure): BlindSpot {
    const pooled = queuedInPooler(error, this.endpoint);
    return pooled ?? { what: `cannot be read: ${messageOf(error)}`, fix: fixFor(error) };
  }

  observeFailure(reading: Failure): ObservedInstance {
    const failure = reading.rejected ? 'rejected' : 'unavailable';
    const phase = phaseOf(reading.error);
    const instance: Instance = { ...this.blank(), failure, blindSpots: [this.blindSpotOf(reading)] };
    if (phase) instance.phase = phase;
    return { instance, address: { endpoint: this.endpoint } };
  }
}

/** Refusals of who we are or what we asked for, as opposed to a server that is sick. */
function isRejection(error: unknown): boolean {
  if (isPoolerFull(error)) return false;
  if (error instanceof pg.DatabaseError) return /^(28|3D|42|22|08P01|0A)/.test(codeOf(error));
  return error instanceof InputError || /CERT|SSL|TLS|SIGNATURE/.test(codeOf(error) + messageOf(error));
}

const CANNOT_CONNECT_NOW = '57P03';

/** The message may be in another language, so the server's host corrects this. */
function phaseOf(error: unknown): Instance['phase'] {
  if (codeOf(error) !== CANNOT_CONNECT_NOW) return undefined;
  return { name: messageOf(error).includes('shutting down') ? 'stopping' : 'starting', millis: null };
}

function fixFor(error: unknown): string {
  if (codeOf(error) === '53300')
    return 'free a connection slot, or connect as a superuser, for whom some are reserved';
  if (codeOf(error) === CANNOT_CONNECT_NOW)
    return "if this lasts, run waitgraph on the server's host as root or as the server's user, or add --ssh, to see what holds it up";
  if (error instanceof StartupsQueued || codeOf(error) === '55P03')
    return 'connect to another database of this server: locks in all of them show from any';
  if (error instanceof BackendsStuck)
    return 'no cancel, terminate or timeout ends that wait. Look for the holder, such as a process that is stopped or asleep in an extension, and restart the server if it cannot go on. waitgraph connects again once the lock is released';
  if (error instanceof TimeoutError || codeOf(error) === '57014')
    return 'the server is frozen or overloaded, or a catalog is locked; for the last, connect to another of its databases. If this is a pooler, its pool may be full or paused: connect to the server itself. A server that hangs keeps the backend of each try, so leave one watch running rather than run this again and again';
  return isRejection(error)
    ? 'check the user, password, database and TLS settings, and pg_hba.conf'
    : 'check that the server is running, and its host and port';
}
