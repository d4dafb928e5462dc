import type { ProbeEvent } from '../../agent/probes/event.js';
import { Grants } from '../tracing/grants.js';
import { Totals, type LockTotal } from '../tracing/totals.js';
import type { Finding, Verdict } from '../verdict/verdict.js';

export interface Resolved {
  kind: Finding['kind'];
  summary: string;
  lastedMillis: number;
  endedAt: number;
}

const SAMPLES_KEPT = 600;
const RESOLVED_KEPT = 100;
/** A finding can miss one verdict to a torn read, which spoils two. */
export const ABSENCES_TO_RESOLVE = 3;

/** What probes have reported. */
export class ProbeHistory {
  readonly grants = new Grants();
  readonly totals = new Totals();
  private sorted: LockTotal[] | undefined;

  constructor(readonly since: number) {}

  add(event: ProbeEvent): void {
    this.grants.add(event);
    this.totals.add(event);
    this.sorted = undefined;
  }

  locks(): LockTotal[] {
    return (this.sorted ??= this.totals.locks());
  }
}

/** What the dashboard remembers, in bounded memory. */
export class History {
  readonly waiters: { at: number; count: number }[] = [];
  /** Newest first. */
  readonly resolved: Resolved[] = [];
  probes: ProbeHistory | undefined;
  private readonly open = new Map<
    string,
    Omit<Resolved, 'endedAt'> & { servers: Set<string>; seenAt: number; absences: number }
  >();

  addEvents(events: ProbeEvent[]): void {
    this.probes ??= new ProbeHistory(Math.min(this.waiters[0]?.at ?? Infinity, events[0]?.time ?? Infinity));
    for (const event of events) this.probes.add(event);
  }

  add({ takenAt, waiting, findings, instances }: Verdict): void {
    if (this.waiters.push({ at: takenAt, count: waiting }) > SAMPLES_KEPT) this.waiters.shift();
    const visible = new Set(instances.filter(({ failure }) => failure === null).map(({ server }) => server));
    for (const [key, finding] of this.open) {
      // Out of sight is not resolved.
      finding.absences = [...finding.servers].every((server) => visible.has(server))
        ? finding.absences + 1
        : 0;
      if (finding.absences < ABSENCES_TO_RESOLVE || findings.some((current) => current.key === key)) continue;
      this.open.delete(key);
      this.resolved.unshift({
        kind: finding.kind,
        summary: finding.summary,
        lastedMillis: finding.lastedMillis,
        endedAt: finding.seenAt,
      });
    }
    this.resolved.splice(RESOLVED_KEPT);
    for (const { key, kind, summary, lastedMillis, roots } of findings) {
      const servers = new Set(roots.map(({ instance }) => instance.server));
      this.open.set(key, { kind, summary, lastedMillis, servers, seenAt: takenAt, absences: 0 });
    }
  }
}
