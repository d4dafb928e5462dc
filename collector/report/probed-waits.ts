import { remember } from '../../agent/collections.js';
import type { LockEvent, ProbeEvent } from '../../agent/probes/event.js';
import type { Stretch } from '../activity/account.js';
import { applicationNameOf } from '../activity/sample.js';
import { sessionIdOf } from '../activity/sessions.js';
import { clipped } from '../activity/stretches.js';
import { addTo } from '../activity/use-table.js';
import type { Use } from '../activity/use.js';
import { WaiterTally } from '../activity/waiter-tally.js';
import { applicationOf } from '../graph/describe.js';
import { ownerOf, type Node } from '../graph/node.js';
import { idFrom } from '../telemetry/spans.js';
import { count, listOf } from '../text/words.js';
import { Grants } from '../tracing/grants.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import type { ChargedTime } from './charged-time.js';
import { processRoot } from './log-incidents.js';
import type { MergedIncidents } from './merged-incidents.js';
import type { RecordedTime } from './recorded-time.js';
import { LIMITS, type PastWait, type Root } from './report.js';
import type { Addresses, Server } from './servers.js';

/** Waits for the same thing that are this close belong together. */
const LINGER_MILLIS = 10_000;
/** Two recorders' probes date one event within this. */
const SAME_MILLIS = 5;
/** A deadlock's victim lets go of its locks within this. */
const ABORT_MILLIS = 100;
/** A statement that waits for a row waits anew at each turn, and is through a queue that drains within this. */
const TURNS = { pauseMillis: 50, millis: 2000 };
const ROW_LOCKS = /^(tuple|transactionid|spectoken|speculative token)$/;

/** Its stretch is on the recorder's clock. */
interface ProbedWait extends Stretch {
  event: LockEvent;
  server: Server;
  session: string;
  /** As a look saw it, if one did. */
  node: Node | undefined;
  holders: Root[];
}

interface Group {
  server: Server;
  aheadMillis: number;
  subject: string;
  tally: WaiterTally;
  outcomes: Map<string, number>;
  holders: Map<number | null, Root>;
  victim?: ProbedWait;
  first: PastWait;
}

/** What one recording's events need from its looks and from its earlier events. */
class ProbedRecording {
  readonly grants = new Grants();
  readonly obstacles = new Map<string, LockEvent[]>();
  verdicts: LinkedVerdict[] = [];
}

const sessionApplicationOf = (node?: Node): string | null => (node && applicationOf(ownerOf(node))) || null;

/** Makes incidents of the lock waits that probes timed, and that are in no incident that looks saw. */
export class ProbedWaits {
  /** Whether the probes missed events. */
  hasLost = false;
  private readonly sources = new Map<Addresses, ProbedRecording>();
  private readonly latest = new Map<string, { time: number; source: ProbedRecording }>();
  private readonly recent: ProbedWait[] = [];
  /** For each session: when its last wait that looks saw ended, and when the last turn after that did. */
  private readonly seenUntil = new Map<string, Stretch>();
  private readonly groups = new Map<string, Group>();

  constructor(
    private readonly shared: { merged: MergedIncidents; charged: ChargedTime; time: RecordedTime },
    private readonly period: Stretch,
  ) {}

  next(verdict: LinkedVerdict, addresses: Addresses): void {
    const source = remember(this.sources, addresses, () => new ProbedRecording());
    source.verdicts = [...source.verdicts.slice(-1), verdict];
  }

  add(events: ProbeEvent[], addresses: Addresses): void {
    const source = remember(this.sources, addresses, () => new ProbedRecording());
    const { grants, obstacles, verdicts } = source;
    const nodes = new Map(verdicts.flatMap(({ nodes: all }) => all.map((node) => [node.id, node])));
    const holderOf = ({ server, pid }: LockEvent): Root => ({
      ...processRoot(pid, '', sessionApplicationOf(nodes.get(`${server}/${pid}`))),
      state: 'held the lock when a wait began',
    });
    for (const event of events) {
      grants.add(event);
      this.hasLost ||= event.event === 'lost';
      if (!('key' in event) || !event.tag) continue;
      const id = `${event.server}/${event.pid}`;
      // Grants are known only where the recorder probed them too.
      if (event.event === 'wait') obstacles.set(id, grants.inWayOf(event, LIMITS.roots));
      const instance = verdicts.at(-1)?.instances.find(({ server }) => server === event.server);
      if (event.waitedUs === undefined || !instance) continue;
      const holders = (obstacles.get(id) ?? []).map(holderOf);
      obstacles.delete(id);
      const [server, node] = [addresses.serverOf(instance), nodes.get(id)];
      const [process, until] = [addresses.keyOf({ instance }, id), event.time - server.aheadMillis];
      const last = this.latest.get(process);
      if (last && last.source !== source && until <= last.time + SAME_MILLIS) continue;
      this.latest.set(process, { time: until, source });
      const session = node ? addresses.keyOf(node, sessionIdOf(node)) : process;
      this.recent.push({ event, server, session, node, holders, from: until - event.waitedUs / 1000, until });
    }
  }

  /** By now the looks have charged all that they will of the waiting before this time. */
  settle(time: number): void {
    this.recent.sort((a, b) => a.until - b.until);
    const rest = this.recent.findIndex(({ until }) => until >= time);
    const waits = this.recent.splice(0, rest < 0 ? Infinity : rest);
    const victims = [...waits, ...this.recent].filter(({ event }) => event.reason === 'deadlock');
    for (const wait of waits) this.place(wait, victims);
    for (const [key, group] of this.groups)
      if (group.tally.until + LINGER_MILLIS < time) this.close(key, group);
    for (const [process, last] of this.latest) if (last.time < time) this.latest.delete(process);
    for (const [session, { until }] of this.seenUntil)
      if (until + TURNS.millis < time) this.seenUntil.delete(session);
  }

  private isInIncident({ session, event, from, until }: ProbedWait): boolean {
    const seen = this.seenUntil.get(session);
    if (this.shared.charged.millisIn(session, { from, until }) > 0)
      this.seenUntil.set(session, { from: until, until });
    else if (
      seen &&
      ROW_LOCKS.test(event.type) &&
      event.reason !== 'deadlock' &&
      from < Math.min(seen.until + TURNS.pauseMillis, seen.from + TURNS.millis)
    )
      seen.until = until;
    else return false;
    return true;
  }

  private place(wait: ProbedWait, victims: ProbedWait[]): void {
    const { charged, time } = this.shared;
    const { event, server, session, node, holders } = wait;
    const part = clipped(wait, this.period);
    if (part.from >= part.until || this.isInIncident(wait)) return;
    const subject = ROW_LOCKS.test(event.type) ? 'rows' : event.object;
    const waitedMillis = wait.until - wait.from;
    const sampled = time.takeSample(session, event.tag, {
      from: event.time - waitedMillis,
      until: event.time,
    });
    const use: Use = sampled ?? {
      kind: 'Lock',
      wait: `Lock/${event.type}`,
      statement: '(seen only by probes)',
      application: node ? applicationNameOf(ownerOf(node)) : '(unnamed)',
      object: `${subject}${node?.backend?.database ? ` in ${node.backend.database}` : ''}${time.placeOf(server)}`,
      root: holders.length === 1 ? holders[0]!.name + time.placeOf(server) : null,
      rootStatement: null,
    };
    time.uses.add({ ...use }, part.until - part.from);
    time.peaks.add(server, part, new Map([['Lock', 1]]));

    const victim = victims.includes(wait)
      ? wait
      : victims.find(
          (other) =>
            other.server === server &&
            wait.from < other.until &&
            other.until <= wait.until &&
            wait.until < other.until + ABORT_MILLIS &&
            charged.millisIn(other.session, other) === 0,
        );
    const key = `${server.id} ${victim ? `${victim.session} ${victim.until}` : subject}`;
    const before = this.groups.get(key);
    if (before && before.tally.until + LINGER_MILLIS < part.from) this.close(key, before);
    const group = remember(this.groups, key, (): Group => ({
      server,
      aheadMillis: event.time - wait.until,
      subject,
      victim,
      first: {
        who: `pid ${event.pid}`,
        application: sessionApplicationOf(node),
        statement: null,
        subject:
          subject === 'rows'
            ? subject
            : event.type === 'relation'
              ? 'table'
              : event.type === 'advisory'
                ? 'advisory'
                : 'other',
        mode: event.mode ?? '',
        object: subject,
        table: null,
      },
      tally: new WaiterTally(),
      outcomes: new Map(),
      holders: new Map(),
    }));
    addTo(group.outcomes, event.reason ?? 'granted', 1);
    for (const holder of holders)
      if (group.holders.size < LIMITS.roots) group.holders.set(holder.pid, holder);
    group.tally.add({
      ...part,
      session,
      pid: event.pid,
      application: sessionApplicationOf(node),
      query: sampled?.statement ?? null,
      shape: sampled?.statement ?? '',
      waitsFor: subject === 'rows' ? subject : `${event.mode} on ${subject}`,
      waitedMillis,
    });
  }

  private close(key: string, group: Group): void {
    const { server, aheadMillis, subject, tally, outcomes, holders, victim, first } = group;
    this.groups.delete(key);
    const { from, until, sessions, sessionMillis } = tally;
    const waits = [...outcomes.values()].reduce((a, b) => a + b, 0);
    const failed =
      victim && processRoot(victim.event.pid, '', (victim.node && applicationOf(victim.node)) || null);
    const deadlock = victim && { from: victim.event.time, until: victim.event.time, servers: [server] };
    if (deadlock) this.shared.merged.counted.know(deadlock);
    const endings = [...outcomes].map(
      ([outcome, amount]) =>
        `${count(amount, 'wait')} ${outcome === 'granted' ? 'got the lock' : `failed (${outcome})`}`,
    );
    this.shared.merged.addRecorded(
      {
        id: idFrom(`${server.name} ${key} ${from}`, 12),
        kind: victim ? 'deadlock' : 'blocked',
        source: 'recording',
        server: server.name,
        summary: failed
          ? `Probes saw ${failed.name} in a deadlock over ${subject}, which was too brief for the looks.`
          : `Probes timed ${count(waits, 'brief wait')} of ${count(sessions, 'session')} for ${subject}.`,
        ...{ from, until, sessions, sessionMillis },
        roots: failed ? [{ ...failed, state: `waits for ${subject}` }] : [...holders.values()],
        holding: [],
        // The statements are shapes already.
        blocked: [...tally.waiters((shape) => shape).values()],
        ending: failed
          ? { kind: 'deadlock-broken', text: `The server cancelled the statement of ${failed.name}.` }
          : {
              kind: outcomes.size === 1 && outcomes.has('granted') ? 'released' : 'waiters-left',
              text: `${listOf(endings, endings.length)}.`,
            },
        cause: null,
        prevention: null,
        waits: { waits: [first], holders: [] },
      },
      {
        server,
        aheadMillis,
        goneAt: until,
        isCut: false,
        deadlock: deadlock && { ...deadlock, pids: [victim.event.pid], isProbed: true },
      },
    );
  }
}
