import type { Instance } from '../../agent/observation/types.js';
import type { Stretch } from '../activity/account.js';
import { inDatabases } from '../text/words.js';
import { IN_ONE_ORDER } from '../engines/postgresql/prevention/lock-order.js';
import { idFrom } from '../telemetry/spans.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import type { Ranking } from './ranking.js';
import type { Addresses, Server } from './servers.js';

/** A server counts a deadlock when its victim next reports statistics, which may be a minute after its transaction. */
const COUNTER_DELAY_MILLIS = 90_000;

/** The counters are read this long after a look's clock, at most. */
const READING_MILLIS = 500;

/** One that a look, a probe or a log has told of. It ended within the stretch, which is on the server's clock. */
export interface KnownDeadlock extends Stretch {
  /** It was on one of these. */
  servers: Server[];
  databases?: (string | null)[];
  /** The last time at which its victim may still have been in its transaction. */
  heldUntil?: number;
  isLogged?: true;
}

/** A rise of one database's counter. */
interface Rise {
  database: string;
  clock: number;
  at: number;
  unexplained: number;
  run: Run;
}

/** An unbroken time in which some recording followed a server's counters. It is on the server's clock. */
interface Run extends Stretch {
  server: Server;
  /** How many had been counted when it began. */
  before: number;
  counters: Map<string, number>;
  /** The recordings that follow it now, each with the counters that it last read. */
  readers: Map<Addresses, Map<string, number>>;
}

const dueBy = ({ until, heldUntil = until }: KnownDeadlock): number => heldUntil + COUNTER_DELAY_MILLIS;

/** Sets the servers' counters against the deadlocks that are known, to find those that nothing else tells of. */
export class CountedDeadlocks {
  private readonly runs: Run[] = [];
  private readonly current = new Map<string, Run>();
  private readonly rises: Rise[] = [];
  private readonly known: KnownDeadlock[] = [];

  /** Takes the verdicts of all the recordings, in order of time. */
  next({ instances, takenAt }: LinkedVerdict, addresses: Addresses): void {
    for (const instance of instances) {
      if (!instance.deadlocks) continue;
      const counters = new Map(Object.entries(instance.deadlocks));
      const run = this.runOf(instance, counters, addresses);
      const { clock } = instance;
      const earlier = run.readers.get(addresses);
      for (const database of new Set([...counters.keys(), ...(earlier?.keys() ?? [])])) {
        const [own, total] = [earlier && (earlier.get(database) ?? 0), counters.get(database) ?? 0];
        if (total === own) continue;
        const highest = run.counters.get(database) ?? 0;
        // A counter that has gone down was reset, which another recording may have seen already.
        const base = own !== undefined && total < own && highest >= own ? 0 : highest;
        run.counters.set(database, Math.max(base, total));
        if (total > base) this.rises.push({ run, database, clock, at: takenAt, unexplained: total - base });
      }
      run.readers.set(addresses, counters);
      run.until = Math.max(run.until, clock);
    }
  }

  breakOff(addresses: Addresses): void {
    for (const { readers } of this.current.values()) readers.delete(addresses);
  }

  /** It may be changed until the end. */
  know(deadlock: KnownDeadlock): void {
    this.known.push(deadlock);
  }

  /** Adds an incident for each that is left over. The logs, if any, go on to `loggedUntil`. */
  finish(ranking: Ranking, loggedUntil = -Infinity): void {
    this.rises.sort((a, b) => a.clock - b.clock);
    // Those that fit the fewest rises choose first.
    const freedomOf = ({ databases, servers }: KnownDeadlock): number => (databases ? 0 : servers.length);
    const unmatched = new Set<KnownDeadlock>();
    for (const known of this.known.toSorted((a, b) => freedomOf(a) - freedomOf(b) || a.from - b.from))
      if (!this.explain(known, dueBy(known), (run) => run.from < known.until && known.from <= run.until))
        unmatched.add(known);
    // Those from just before a run may have been counted in it. It is certain where its counters began too low.
    for (const run of this.runs) {
      const earlier = this.known.filter(
        ({ servers, until }) => until <= run.from && servers.length === 1 && servers[0] === run.server,
      );
      const pending = earlier.sort((a, b) => a.until - b.until).slice(run.before);
      for (const known of pending)
        if (unmatched.has(known) && this.explain(known, dueBy(known), (other) => other === run))
          unmatched.delete(known);
    }
    // What was counted while a log went on is in it, however late it was counted.
    for (const known of unmatched) if (known.isLogged) this.explain(known, loggedUntil, () => true);
    for (const rise of this.rises) addUnseen(rise, ranking);
  }

  private runOf(instance: Instance, counters: Map<string, number>, addresses: Addresses): Run {
    const { clock, server: address, identity } = instance;
    const key = addresses.keyOf({ instance }, identity ?? address);
    const current = this.current.get(key);
    if (current && current.readers.size > 0) return current;
    const run: Run = {
      server: addresses.serverOf(instance),
      from: clock,
      until: clock,
      before: [...counters.values()].reduce((a, b) => a + b, 0),
      counters: new Map(counters),
      readers: new Map(),
    };
    this.runs.push(run);
    this.current.set(key, run);
    return run;
  }

  /** Takes it off the first rise that can have counted it. */
  private explain(known: KnownDeadlock, until: number, fits: (run: Run) => boolean): boolean {
    const [{ rises }, { servers, databases }] = [this, known];
    // One that no look has missed yet was not counted in the last look that saw it.
    const from = known.until === Infinity ? known.from + 1 : known.from - READING_MILLIS;
    for (let place = this.firstRiseFrom(from), rise; (rise = rises[place]) && rise.clock <= until; place++) {
      if (rise.unexplained === 0 || !servers.includes(rise.run.server) || !fits(rise.run)) continue;
      if (databases && rise.database && !databases.includes(rise.database)) continue;
      rise.unexplained--;
      return true;
    }
    return false;
  }

  private firstRiseFrom(time: number): number {
    let [low, high] = [0, this.rises.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.rises[middle]!.clock < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function addUnseen({ run: { server }, database, at, unexplained }: Rise, ranking: Ranking): void {
  ranking.addAlike(unexplained, (index) => ({
    id: idFrom(`${server.name} ${database} ${at}${index > 0 ? ` ${index}` : ''}`, 12),
    kind: 'deadlock',
    source: 'recording',
    server: server.name,
    summary: `The server counted a deadlock${inDatabases([database])} that no look saw.`,
    from: at,
    until: at,
    sessionMillis: 0,
    sessions: 0,
    roots: [],
    holding: [],
    blocked: [],
    ending: { kind: 'deadlock-broken', text: "The server ended it. The server's log has the statements." },
    cause: null,
    prevention: `${IN_ONE_ORDER}.`,
  }));
}
