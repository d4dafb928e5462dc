import { distinct } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import { ShapeCache } from '../activity/statement-shape.js';
import { conflicts } from '../graph/lock-modes.js';
import { RECOVERY, type LogEvent, type Want } from './events.js';
import { LoggedIncident } from './logged-incident.js';
import { LoggedTime } from './logged-time.js';
import { nameOfProcess } from './telling.js';
import {
  isRowLock,
  keepLatest,
  lockKey,
  processKey,
  WaitMemory,
  type LoggedWait,
  type Outcome,
} from './waits.js';

type Of<Kind> = LogEvent & { kind: Kind };

/** A wait that begins this soon after another for the same thing belongs with it. */
const LINGER_MILLIS = 10_000;
/** A process that got a lock this shortly before another began to wait for it was in the same queue. */
const HANDOVER_MILLIS = 100;
/** More waits than a server has connections mean that their ends are not in the log. */
const MOST_OPEN = 10_000;
const UNKNOWN_LOCK = { mode: '', lock: '' };

/** Joins the events of logs, in order of time, into waits, and the waits into incidents. */
export class Joiner {
  readonly time = new LoggedTime();
  /** For a log with no times, it runs only as far as the lengths of the waits require. */
  now = 0;
  private sweptAt = -Infinity;
  private readonly memory = new WaitMemory();
  private readonly shapes = new ShapeCache();
  private readonly open = new Map<string, LoggedWait>();
  private readonly incidents = new Set<LoggedIncident>();
  private readonly incidentOfWait = new WeakMap<LoggedWait, LoggedIncident>();
  /** The latest wait for each lock, for each kind of row, and behind each holder. */
  private readonly latestWith = new Map<string, LoggedWait>();
  /** The names of relations by their oids, where the log has given them away. */
  private readonly tables = new Map<string, string>();

  constructor(
    private readonly period: Stretch,
    private readonly onIncident: (incident: LoggedIncident) => void,
  ) {}

  add(event: LogEvent): void {
    if (!Number.isNaN(event.time)) this.now = event.time;
    if (event.kind === 'restart') this.endAll('restart');
    else if (event.kind === 'failed') this.addFailure(event);
    else this.addWait(event);
    if (Math.abs(this.now - this.sweptAt) >= LINGER_MILLIS) this.sweep();
  }

  finish(): void {
    this.endAll('unknown');
    this.sweep(Infinity);
  }

  private addWait(event: Of<'waiting' | 'acquired'>): void {
    const { segment, pid, lock, waitedMillis, holders, queue, slackMillis } = event;
    let wait = this.open.get(processKey(segment, pid));
    if (Number.isNaN(event.time)) {
      const began = wait?.from ?? this.memory.waitOf(segment, pid)?.until ?? -Infinity;
      this.now = Math.max(this.now, began + waitedMillis);
    }
    if (wait && (wait.lock !== lock || this.now - waitedMillis > wait.until + slackMillis + 1000)) {
      this.end(wait, 'unknown');
      wait = undefined;
    }
    wait ??= this.begin(event, event, waitedMillis, holders);
    wait.until = wait.from + waitedMillis;
    if (event.kind === 'acquired') return this.end(wait, 'acquired');
    const others = queue.map((each) => this.open.get(processKey(segment, each)));
    for (const other of others) if (other?.lock === lock) other.until = Math.max(other.until, this.now);
    const ahead =
      others
        .slice(0, queue.includes(pid) ? queue.indexOf(pid) : undefined)
        .find((other) => other && conflicts(other.mode, wait.mode)) ??
      this.open.get(processKey(segment, holders[0] ?? 0));
    wait.behind ??= ahead && { application: ahead.application, shape: ahead.shape };
  }

  private addFailure(event: Of<'failed'>): void {
    const { segment, failure, cycle, statement, application } = event;
    const pids = cycle[0] ? [cycle[0].pid] : event.pids;
    const pid = pids.length === 1 ? pids[0]! : 0;
    if (failure === 'conflict') {
      const recovery = this.open.get(processKey(segment, RECOVERY.pid));
      const wait =
        recovery ??
        this.begin(
          { ...event, statement: null, application: null },
          { ...RECOVERY, mode: '' },
          0,
          pid ? [pid] : [],
        );
      const { cancelled } = this.incidentOf(wait);
      if (cancelled.size < MOST_OPEN) cancelled.set(pid, { application, statement });
      if (!recovery) this.end(wait, 'conflict');
    }
    let wait =
      pids
        .map((each) => this.open.get(processKey(segment, each)))
        .find((each) => each && (pid || each.statement === statement)) ??
      // The prefix has no pid.
      (pid || !statement ? undefined : [...this.open.values()].find((each) => each.statement === statement));
    if (failure === 'lock timeout' || failure === 'deadlock')
      wait ??= this.begin(event, cycle[0] ?? { pid, ...UNKNOWN_LOCK }, 0, []);
    if (!wait) return;
    wait.until = Math.max(wait.until, this.now);
    if (failure === 'deadlock') this.splitOffDeadlock(wait, event);
    this.end(wait, failure);
  }

  /** A deadlock is an incident of its own, even in the midst of a queue. */
  private splitOffDeadlock(victim: LoggedWait, { segment, cycle }: Of<'failed'>): void {
    const incident = new LoggedIncident();
    this.incidents.add(incident);
    incident.cycle = (cycle.length > 0 ? cycle : [victim]).map(({ pid, mode, lock, statement }, index) => {
      const wait = index === 0 ? victim : this.open.get(processKey(segment, pid));
      if (wait) {
        this.incidentOf(wait).open.delete(wait);
        this.assign(wait, incident);
      }
      const waitsFor = wait ? this.waitsFor(wait) : `${mode} on ${lock}`;
      return {
        pid,
        mode,
        lock,
        waitsFor,
        statement: wait?.statement ?? statement,
        application: wait?.application ?? null,
      };
    });
  }

  private begin(
    event: LogEvent,
    { pid, mode, lock }: Want,
    waitedMillis: number,
    holders: number[],
  ): LoggedWait {
    const { segment, application, statement, table, slackMillis } = event;
    if (this.open.size >= MOST_OPEN)
      for (const old of [...this.open.values()].slice(0, MOST_OPEN / 2)) this.end(old, 'unknown');
    this.shapes.nextLook();
    const [from, shape] = [this.now - waitedMillis, this.shapes.of(statement ?? '')];
    const wait: LoggedWait = {
      pid,
      mode,
      lock,
      segment,
      application,
      statement,
      table,
      shape,
      holders,
      from,
      until: this.now,
    };
    const endedSince = (other: LoggedWait | undefined, millis: number): LoggedWait[] =>
      other && (!other.outcome || other.until >= from - millis - slackMillis) ? [other] : [];
    const names = [
      lock ? `lock ${lockKey(wait)}` : `timeout ${shape}`,
      ...(isRowLock(wait) ? [`rows ${segment} ${shape}`] : []),
    ];
    const holderNames = holders.map((holder) => `holder ${processKey(segment, holder)}`);
    const related = [
      ...names.flatMap((name) => endedSince(this.latestWith.get(name), LINGER_MILLIS)),
      ...[...holderNames, `holder ${processKey(segment, pid)}`].flatMap((name) =>
        endedSince(this.latestWith.get(name), 0),
      ),
      ...holders.flatMap((holder) => endedSince(this.memory.waitOf(segment, holder), HANDOVER_MILLIS)),
    ];
    const [incident = new LoggedIncident(), ...others] = distinct(
      related.map((other) => this.incidentOf(other)),
    )
      .filter((other) => this.incidents.has(other) && !other.cycle)
      .sort((a, b) => b.open.size - a.open.size);
    for (const other of others) {
      incident.absorb(other);
      this.incidents.delete(other);
    }
    this.incidents.add(incident);
    incident.isRecovery ||= pid === RECOVERY.pid;
    this.assign(wait, incident);
    for (const name of [...names, ...holderNames]) keepLatest(this.latestWith, name, wait);
    this.open.set(processKey(segment, pid), wait);
    this.memory.begin(wait);
    return wait;
  }

  private assign(wait: LoggedWait, incident: LoggedIncident): void {
    incident.open.add(wait);
    this.incidentOfWait.set(wait, incident);
  }

  private incidentOf(wait: LoggedWait): LoggedIncident {
    let incident = this.incidentOfWait.get(wait)!;
    while (incident.mergedInto) incident = incident.mergedInto;
    return incident;
  }

  private end(wait: LoggedWait, outcome: Outcome): void {
    const incident = this.incidentOf(wait);
    wait.outcome = outcome;
    this.open.delete(processKey(wait.segment, wait.pid));
    incident.open.delete(wait);
    incident.lastAt = Math.max(incident.lastAt, this.now);
    const culprits = this.memory.end(wait);
    const part = {
      from: Math.max(wait.from, this.period.from),
      until: Math.min(wait.until, this.period.until),
    };
    if (part.from > part.until) return;
    const waitsFor = this.waitsFor(wait);
    incident.add(wait, part, waitsFor, part.until < wait.until ? 'ongoing' : outcome);
    const use = {
      kind: 'Lock' as const,
      wait: `Lock/${/^[a-z ]*[a-z]/.exec(wait.lock)?.[0] ?? 'unknown'}`,
      statement: wait.shape || '(no statement)',
      application: wait.application ?? '(unnamed)',
      object: waitsFor.replace(/^\w+Lock on /, ''),
      rootStatement: null,
    };
    const members = incident.cycle?.map(({ pid }) => pid).sort((a, b) => a - b);
    const blamed = members
      ? [{ root: `deadlock of pids ${members.join(', ')}`, share: 1 }]
      : culprits.map(({ pid, segment, took, share, isSuspect }) => ({
          root: isSuspect
            ? null
            : took && isRowLock(wait)
              ? `sessions in turn: ${took.shape}`
              : nameOfProcess(pid, segment, null),
          share,
        }));
    const rest = { root: null, share: 1 - blamed.reduce((sum, { share }) => sum + share, 0) };
    const shares = [...blamed, rest].filter(({ share }) => share > 1e-9);
    this.time.add(
      part,
      shares.map(({ root, share }) => ({ use: { ...use, root }, share })),
    );
  }

  /** The first in line for a row names its table, and those behind it only give the table's oid. */
  private waitsFor(wait: LoggedWait): string {
    const { pid, mode, lock, table, segment, holders } = wait;
    if (pid === RECOVERY.pid) return `the end of a recovery conflict${mode && ` on ${mode}`}`;
    if (table) return `rows of table ${table}`;
    const relation = /^tuple \S+ of (.*)/.exec(lock)?.[1];
    if (!relation) return lock ? `${mode} on ${lock}` : 'a lock that the log does not name';
    const first = this.memory.waitOf(segment, holders[0] ?? 0);
    if (first?.table && first.shape === wait.shape) keepLatest(this.tables, relation, first.table);
    return `rows of ${this.tables.has(relation) ? `table ${this.tables.get(relation)}` : relation}`;
  }

  private endAll(outcome: Outcome): void {
    for (const wait of [...this.open.values()]) this.end(wait, outcome);
  }

  /** A wait is logged only after `deadlock_timeout`, so an incident is kept for a while beyond its lingering. */
  private sweep(now = this.now): void {
    this.sweptAt = now;
    for (const incident of this.incidents) {
      if (incident.open.size > 0 || Math.abs(now - incident.lastAt) < 2 * LINGER_MILLIS) continue;
      this.incidents.delete(incident);
      if (incident.tally.sessions > 0) this.onIncident(incident);
    }
  }
}
