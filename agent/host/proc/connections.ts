import { remember } from '../../collections.js';
import { hostSupportFor } from '../../engines/postgresql/family/drivers.js';
import {
  hostPidOf,
  type Backend,
  type BlindSpot,
  type Connection,
  type Instance,
  type LocalProcess,
  type ProcessFacts,
} from '../../observation/types.js';
import { awaitedSockets, marked, type AwaitedSockets } from './awaited-sockets.js';
import { openFiles, type ProcessStat } from './process.js';
import { localProcess, ownersOf, type Outgoing, type SocketTables } from './socket-ends.js';

const NO_UNIX_PEERS: BlindSpot = {
  what: 'the other end of a Unix socket cannot be found',
  fix: 'install ss, from the package iproute2',
  minor: true,
};

/** Each check walks the kernel's table of sockets. */
const LOSS_LIFETIME_MILLIS = 5000;

const isReplicationClient = ({ type }: Backend): boolean =>
  /^(walreceiver|logical replication .*worker)$/.test(type ?? '');

function mayAwaitConnection(backend: Backend, instance: Instance): boolean {
  const { state, waitEvent, process } = backend;
  if (process?.state !== 'S') return false;
  if (hostSupportFor(instance).some((host) => host.mayAwaitOwnProcesses?.(backend))) return false;
  // dblink before PostgreSQL 17, and foreign wrappers that block, report no wait event.
  if (!waitEvent) return state === 'active' || state === null;
  return (
    waitEvent.type === 'Extension' || /^(LibPQWalReceiver|AppendReady|LogicalSyncData)/i.test(waitEvent.name)
  );
}

/** Such as the journal, which a backend has open all the time. */
const leadsToAnotherService = ({ far }: Outgoing): boolean =>
  far.startsWith('/') && !far.includes('/.s.PGSQL.');

function socketsOf(backend: Backend, instance: Instance): AwaitedSockets {
  if (mayAwaitConnection(backend, instance)) return awaitedSockets(hostPidOf(backend));
  return backend.process && isReplicationClient(backend)
    ? marked(openFiles(hostPidOf(backend)).values(), 'no')
    : undefined;
}

/** Finds who is at the other end of a server's sockets. A socket's ends never change, so each is looked up once. */
export class ConnectionFinder {
  private outgoing = new Map<string, Outgoing | null | undefined>();
  private clientLinks = new Map<string, string | undefined>();
  private losses = { readAt: -Infinity, byBackend: new Map<string, ProcessFacts['clientLoss']>() };
  private owners = new Map<string, ProcessStat | undefined>();

  /** Fills in `connections` for all backends, and `client` for those that `clientsWanted` then picks. */
  async read(tables: SocketTables, instance: Instance, clientsWanted: () => Backend[]): Promise<BlindSpot[]> {
    const wanted: { link: string; found: (owner: LocalProcess) => void }[] = [];
    const outgoing: typeof this.outgoing = new Map();
    for (const backend of instance.backends) {
      const sockets = socketsOf(backend, instance);
      if (!sockets || !backend.process) continue;
      const connections: Connection[] = (backend.process.connections = []);
      for (const [link, awaited] of sockets) {
        const known = this.outgoing.get(link);
        const ends = known === undefined ? await tables.outgoing(link) : known;
        // The kernel can skip a socket while others come and go, so a miss is believed the second time.
        outgoing.set(link, ends ?? (this.outgoing.has(link) ? null : undefined));
        if (!ends || (awaited === 'perhaps' && leadsToAnotherService(ends))) continue;
        const connection: Connection = { near: ends.near, far: ends.far, awaited };
        connections.push(connection);
        // The search is spent only on a connection that has lasted from one look to the next.
        if (known?.peerLink)
          wanted.push({ link: known.peerLink, found: (owner) => (connection.peer = owner) });
      }
    }
    const clientLinks: typeof this.clientLinks = new Map();
    if (performance.now() - this.losses.readAt > LOSS_LIFETIME_MILLIS)
      this.losses = { readAt: performance.now(), byBackend: new Map() };
    for (const backend of clientsWanted()) {
      const { pid, startedAt, process } = backend;
      const key = `${pid} ${startedAt}`;
      const link = this.clientLinks.has(key) ? this.clientLinks.get(key) : await tables.clientLink(backend);
      clientLinks.set(key, link);
      const clientLoss = remember(this.losses.byBackend, key, () => tables.clientLoss(backend));
      if (clientLoss && process) process.clientLoss = clientLoss;
      if (link && process) wanted.push({ link, found: (owner) => (process.client = owner) });
    }

    const links = wanted.map(({ link }) => link);
    const searched = ownersOf(links.filter((link) => !this.owners.has(link)));
    this.owners = new Map(links.map((link) => [link, this.owners.get(link) ?? searched.get(link)]));
    [this.outgoing, this.clientLinks] = [outgoing, clientLinks];
    const current = new Map<ProcessStat, LocalProcess | undefined>();
    for (const { link, found } of wanted) {
      const stat = this.owners.get(link);
      const owner = stat && remember(current, stat, () => localProcess(stat));
      if (owner) found(owner);
    }
    return tables.lacksUnixPeers ? [NO_UNIX_PEERS] : [];
  }
}
