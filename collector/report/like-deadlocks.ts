import type { Stretch } from '../activity/account.js';
import { idFrom } from '../telemetry/spans.js';
import { shapeOf } from '../text/statement-shape.js';
import { LIMITS, type PastIncident, type PastSide } from './report.js';

const MOST = { patterns: 5000, applications: 8 };

/** Deadlocks in which the same statements waited for each other, added up. */
export interface Alike extends Stretch {
  id: string;
  count: number;
  sessionMillis: number;
  /** The latest of those of which most is known. */
  example: Pick<PastIncident, 'source' | 'prevention'> & { sides: PastSide[] };
  /** For each side. */
  applications: Set<string>[];
}

const knownOf = (sides: PastSide[]): number => sides.reduce((sum, { earlier }) => sum + earlier.length, 0);

/** The same cycle, begun at the same member whoever was the victim. */
function inStandardOrder(sides: PastSide[]): { sides: PastSide[]; key: string } {
  const shapes = sides.map(({ statement }) => shapeOf(statement ?? ''));
  const from = <T>(items: T[], start: number): T[] => [...items.slice(start), ...items.slice(0, start)];
  const orders = sides.map((_, start) => ({
    sides: from(sides, start),
    key: from(shapes, start).join('\0'),
  }));
  const rank = ({ key, sides: [first] }: (typeof orders)[number]): string =>
    `${key}\0${first?.application ?? ''}`;
  return orders.reduce((a, b) => (rank(b) < rank(a) ? b : a));
}

export class LikeDeadlocks {
  private readonly byKey = new Map<string, Alike>();
  /** A log may give a better account of these. */
  private readonly ofRecorded = new Map<string, Alike>();

  /** The costliest first. A log without lock waits has no costs, and then the commonest is. */
  get all(): Alike[] {
    return [...this.byKey.values()]
      .filter(({ count }) => count > 0)
      .sort((a, b) => b.sessionMillis - a.sessionMillis || b.count - a.count || a.from - b.from)
      .slice(0, LIMITS.listed);
  }

  /** Returns the id of its pattern, unless too little is known of it. */
  add(incident: PastIncident): string | undefined {
    const { source, prevention, from, until, sessionMillis } = incident;
    if (!incident.sides?.[1] || incident.sides.some(({ statement }) => !statement)) return undefined;
    const { sides, key } = inStandardOrder(incident.sides);
    const example = { source, prevention, sides };
    let alike = this.byKey.get(key);
    if (!alike && this.byKey.size === MOST.patterns) return undefined;
    alike ??= {
      id: idFrom(key, 12),
      count: 0,
      sessionMillis: 0,
      from,
      until,
      example,
      applications: sides.map(() => new Set()),
    };
    this.byKey.set(key, alike);
    if (source === 'recording') this.ofRecorded.set(incident.id, alike);
    if (knownOf(sides) >= knownOf(alike.example.sides) + Number(until < alike.until)) alike.example = example;
    alike.count++;
    alike.sessionMillis += sessionMillis;
    [alike.from, alike.until] = [Math.min(alike.from, from), Math.max(alike.until, until)];
    for (const [index, known] of alike.applications.entries()) {
      const { application } = sides[index]!;
      if (application && known.size < MOST.applications) known.add(application);
    }
    return alike.id;
  }

  remove({ id, sessionMillis }: Pick<PastIncident, 'id' | 'sessionMillis'>): void {
    const alike = this.ofRecorded.get(id);
    if (!alike) return;
    this.ofRecorded.delete(id);
    alike.count--;
    alike.sessionMillis -= sessionMillis;
  }
}
