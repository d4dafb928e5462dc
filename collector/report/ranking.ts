import { remember } from '../../agent/collections.js';
import { LIMITS, type PastIncident, type Report } from './report.js';

const costliestFirst = (a: PastIncident, b: PastIncident): number =>
  b.sessionMillis - a.sessionMillis || a.from - b.from;

/** Counts any number of incidents, and keeps the costliest. */
export class Ranking {
  private readonly kept: PastIncident[] = [];
  private readonly byKind = new Map<PastIncident['kind'], Report['totals'][number]>();

  get incidents(): PastIncident[] {
    return [...this.kept];
  }

  get totals(): Report['totals'] {
    return [...this.byKind.values()].sort((a, b) => b.sessionMillis - a.sessionMillis);
  }

  /** `draw` is called only for one that may be shown in detail. */
  add(incident: PastIncident, draw?: () => PastIncident['picture']): void {
    const { kind } = incident;
    const total = remember(this.byKind, kind, () => ({ kind, incidents: 0, sessionMillis: 0 }));
    total.incidents++;
    total.sessionMillis += incident.sessionMillis;
    const place = this.kept.findLastIndex((other) => costliestFirst(other, incident) <= 0) + 1;
    if (place < LIMITS.detailed) incident.picture = draw?.();
    this.kept.splice(place, 0, incident);
    this.kept.splice(LIMITS.listed);
    delete this.kept[LIMITS.detailed]?.picture;
  }
}
