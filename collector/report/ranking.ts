import { remember } from '../../agent/collections.js';
import { LikeDeadlocks } from './like-deadlocks.js';
import { LIMITS, type PastIncident, type Report } from './report.js';

const costliestFirst = (a: PastIncident, b: PastIncident): number =>
  b.sessionMillis - a.sessionMillis || a.from - b.from;

/** Counts any number of incidents, and keeps the costliest. */
export class Ranking {
  /** The costliest first. */
  readonly incidents: PastIncident[] = [];
  readonly deadlocks = new LikeDeadlocks();
  private readonly byKind = new Map<PastIncident['kind'], Report['totals'][number]>();

  get totals(): Report['totals'] {
    return [...this.byKind.values()]
      .filter(({ incidents }) => incidents > 0)
      .sort((a, b) => b.sessionMillis - a.sessionMillis);
  }

  get sessionMillis(): number {
    return this.totals.reduce((sum, { sessionMillis }) => sum + sessionMillis, 0);
  }

  /** Undefined if it is too small to be listed. */
  listed(id: string): PastIncident | undefined {
    return this.incidents.find((incident) => incident.id === id);
  }

  /** `draw` is called only for one that may be shown in detail. */
  add(incident: PastIncident, draw?: () => PastIncident['picture']): void {
    this.count(incident, 1);
    incident.pattern = this.deadlocks.add(incident);
    const place = this.incidents.findLastIndex((other) => costliestFirst(other, incident) <= 0) + 1;
    if (place < LIMITS.detailed) incident.picture = draw?.();
    this.incidents.splice(place, 0, incident);
    this.incidents.splice(LIMITS.listed);
    delete this.incidents[LIMITS.detailed]?.picture;
  }

  /** Any number of one kind and cost. */
  addAlike(amount: number, make: (index: number) => PastIncident): void {
    for (let index = 0; index < Math.min(amount, LIMITS.listed); index++) this.add(make(index));
    if (amount > LIMITS.listed) this.count(make(LIMITS.listed), amount - LIMITS.listed);
  }

  /** Makes way for a better account of it. */
  remove(incident: Pick<PastIncident, 'id' | 'kind' | 'sessionMillis'>): void {
    this.count(incident, -1);
    this.deadlocks.remove(incident);
    const place = this.incidents.findIndex(({ id }) => id === incident.id);
    if (place >= 0) this.incidents.splice(place, 1);
  }

  private count({ kind, sessionMillis }: Pick<PastIncident, 'kind' | 'sessionMillis'>, amount: number): void {
    const total = remember(this.byKind, kind, () => ({ kind, incidents: 0, sessionMillis: 0 }));
    total.incidents += amount;
    total.sessionMillis += amount * sessionMillis;
  }
}
