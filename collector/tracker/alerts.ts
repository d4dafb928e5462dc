import { recent, type EndedDeadlocks, type ServerChange } from '../notices/notice.js';
import type { Verdict } from '../verdict/plain.js';
import { statusOfFinding } from '../verdict/status.js';
import { isSerious, type Status } from '../verdict/verdict.js';
import type { Incident, IncidentChange } from './incidents.js';
import { Outages, type OutageChange } from './outages.js';

export type Alert =
  | Pick<IncidentChange, 'event' | 'incident' | 'lostTo'>
  | OutageChange
  | { change: ServerChange }
  | { ended: EndedDeadlocks };

const QUIET_MILLIS = 60_000;

/** An open incident as its last alert had it. It is told of again when this changes. */
export interface Raised {
  server: string;
  status: Status;
  roots: readonly string[];
}

function haveSameRoots(before: Raised, now: Raised): boolean {
  const known = new Set(before.roots);
  return known.size === now.roots.length && now.roots.every((id) => known.has(id));
}

/** What someone on call hears of: the incidents that have become serious, deadlocks, and the servers that change or do not answer. */
export class Alerts {
  private readonly outages = new Outages();
  private readonly told = new Map<string, Raised>();
  /** For each database that has lately had deadlocks: those not yet told of, and when it was last told of. */
  private readonly deadlocks = new Map<string, { untold: EndedDeadlocks; toldAt: number }>();
  private toldChanges: ServerChange[] = [];

  get raised(): Raised[] {
    return [...this.told.values()];
  }

  next(verdict: Verdict, changes: IncidentChange[]): Alert[] {
    const alerts: Alert[] = [
      ...this.newChanges(verdict),
      ...this.outages.next(verdict),
      ...this.endedDeadlocks(verdict),
    ];
    for (const { event, incident, lostTo } of changes) {
      // Once only expected waits are left of it, it is over for whoever was told.
      if (event !== 'resolved' && !incident.finding.expected)
        alerts.push(...(isSerious(incident.finding) ? this.tell(incident) : []));
      else if (this.told.delete(incident.id)) alerts.push({ event: 'resolved', incident, lostTo });
    }
    return alerts;
  }

  raise(incident: Incident): Alert[] {
    return this.told.has(incident.id) ? [] : this.tell(incident);
  }

  /** A balancer may lead each look to another of the same few servers. */
  private newChanges({ serverChanges, takenAt }: Verdict): Alert[] {
    const told = recent(this.toldChanges, takenAt);
    const changes = serverChanges.filter(
      ({ kind, identity }) =>
        kind !== 'replaced' || !told.some((other) => other.kind === kind && other.identity === identity),
    );
    this.toldChanges = [...told, ...changes];
    return changes.map((change) => ({ change }));
  }

  /** A database's first is told at once, and the rest are added up for a minute. */
  private endedDeadlocks({ endedDeadlocks, takenAt }: Verdict): Alert[] {
    for (const ended of endedDeadlocks) {
      const key = `${ended.server} ${ended.database}`;
      const { untold, toldAt = -Infinity } = this.deadlocks.get(key) ?? {};
      this.deadlocks.set(key, { untold: { ...ended, count: ended.count + (untold?.count ?? 0) }, toldAt });
    }
    return [...this.deadlocks].flatMap(([key, { untold, toldAt }]) => {
      if (takenAt - toldAt < QUIET_MILLIS) return [];
      if (untold.count === 0) return (this.deadlocks.delete(key), []);
      this.deadlocks.set(key, { untold: { ...untold, count: 0 }, toldAt: takenAt });
      return { ended: untold };
    });
  }

  private tell(incident: Incident): Alert[] {
    const { id, server, finding } = incident;
    const before = this.told.get(id);
    const now = { server, status: statusOfFinding(finding), roots: finding.roots };
    if (before?.status === now.status && haveSameRoots(before, now)) return [];
    this.told.set(id, now);
    return [{ event: before ? 'changed' : 'opened', incident }];
  }
}
