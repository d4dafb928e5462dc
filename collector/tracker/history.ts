import type { ProbeEvent } from '../../agent/probes/event.js';
import { TimeAccount, type Sample } from '../activity/account.js';
import { duration } from '../text/words.js';
import { Grants } from '../tracing/grants.js';
import { Totals, type LockTotal } from '../tracing/totals.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import type { Update } from './tracker.js';

/** An incident that is over, or a change of server. */
export interface Resolved {
  /** Such as `blocked for 12s`. */
  label: string;
  summary: string;
  endedAt: number;
}

const FATES = { restarted: ', ended by a restart', replaced: ', fate unknown', promoted: '' };

const SAMPLES_KEPT = 600;
const RESOLVED_KEPT = 100;

/** What has come to an end with this update, in order. */
export const resolvedBy = ({ changes, verdict }: Update): Resolved[] => [
  ...changes
    .filter(({ event }) => event === 'resolved')
    .map(({ incident: { finding, verdict: last }, lostTo }) => ({
      label: `${finding.kind} for ${duration(finding.lastedMillis)}${lostTo ? FATES[lostTo.kind] : ''}`,
      summary: finding.summary,
      endedAt: last.takenAt,
    })),
  ...verdict.serverChanges.map(({ kind, summary, at }) => ({
    label: `server ${kind}`,
    summary,
    endedAt: at,
  })),
];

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
  private readonly account = new TimeAccount();

  /** A recording has more to `recall` than the verdicts that were added. */
  constructor(private readonly recall?: () => TimeAccount) {}

  get time(): TimeAccount {
    return this.recall?.() ?? this.account;
  }

  addEvents(events: ProbeEvent[]): void {
    this.probes ??= new ProbeHistory(Math.min(this.waiters[0]?.at ?? Infinity, events[0]?.time ?? Infinity));
    for (const event of events) this.probes.add(event);
  }

  add(verdict: LinkedVerdict, resolved: Resolved[] = [], sample?: Sample): void {
    if (!this.recall) this.account.add(verdict, sample);
    if (this.waiters.push({ at: verdict.takenAt, count: verdict.waiting }) > SAMPLES_KEPT)
      this.waiters.shift();
    for (const each of resolved) this.resolved.unshift(each);
    this.resolved.splice(RESOLVED_KEPT);
  }
}
