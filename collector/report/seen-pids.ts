import { remember } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import { spanning } from '../activity/stretches.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import type { Addresses, Server } from './servers.js';

/** A process may have lived for this long after the last look that saw it. */
const UNSEEN_MILLIS = 60_000;

interface Seen {
  pids: Map<number, Stretch>;
  /** Of the looks that listed its sessions. */
  clocks: number[];
}

/** Tells which recorded server wrote a log, since a log does not say. All times are on the server's clock. */
export class SeenPids {
  private readonly servers = new Map<Server, Seen>();
  private readonly logged = new Map<string, Stretch>();
  private readonly confirmed = new Set<Server>();

  next({ instances }: LinkedVerdict, addresses: Addresses): void {
    for (const instance of instances) {
      const { backends, clock, source, pooler } = instance;
      if (source !== 'sql' || pooler) continue;
      const seen = remember(this.servers, addresses.serverOf(instance), (): Seen => ({
        pids: new Map(),
        clocks: [],
      }));
      seen.clocks.push(clock);
      for (const { pid, startedAt } of backends)
        remember(seen.pids, pid, () => ({ from: startedAt ?? -Infinity, until: clock })).until = clock;
    }
  }

  /** The servers that had the most of these logged processes then. Empty if no look saw any. */
  serversWith(pids: number[], { from, until }: Stretch): Server[] {
    const matches = [...this.servers].map(([server, seen]) => {
      const lives = pids.flatMap((pid) => seen.pids.get(pid) ?? []);
      return {
        server,
        count: lives.filter((life) => life.from <= until && from <= life.until + UNSEEN_MILLIS).length,
      };
    });
    const most = Math.max(1, ...matches.map(({ count }) => count));
    const servers = matches.filter(({ count }) => count === most).map(({ server }) => server);
    for (const server of servers) this.confirmed.add(server);
    return servers;
  }

  /** Notes that a logged process, or one of a group, was alive throughout. */
  noteAlive(who: string, life: Stretch): void {
    this.logged.set(who, spanning([life, this.logged.get(who) ?? life]));
  }

  /** Once the logs are read: all but those that were looked at while a logged process lived, and never had one. */
  possibleWriters(): Server[] {
    const lives = [...this.logged.values()].filter(({ from, until }) => from < until);
    const wouldHaveSeen = ({ clocks }: Seen): boolean =>
      lives.some(({ from, until }) => clocks.some((clock) => from < clock && clock < until));
    return [...this.servers]
      .filter(([server, seen]) => this.confirmed.has(server) || !wouldHaveSeen(seen))
      .map(([server]) => server);
  }
}
