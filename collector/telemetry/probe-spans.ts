import type { LockEvent, ProbeEvent } from '../../agent/probes/event.js';
import { Grants } from '../tracing/grants.js';
import { holdAttributes, serverAttributes } from './attributes.js';
import { idFrom, type SpanIds, type SpanLink, type SpanTime, type TraceSpan, type Track } from './spans.js';

/** Offers the exact times of a wait or hold to the span that sampling opened for it. Undefined if there is none. */
export type Refine = (kind: 'wait' | 'hold', event: LockEvent, start: number) => SpanIds | undefined;

const LINKED_HOLDERS = 16;

const trackOf = ({ server, pid }: LockEvent): Track => ({
  id: `${server}/${pid}`,
  label: `pid ${pid}`,
  server: server ?? '',
  pid,
});

function idsOf(kind: string, { server, pid, key, mode, time }: LockEvent): SpanIds {
  const id = idFrom(`${kind} ${server} ${pid} ${key.join()} ${mode} ${time}`, 48);
  return { traceId: id.slice(0, 32), spanId: id.slice(32) };
}

/** Spans for the waits and holds that probes saw, and that were over too soon for a look to. */
export class ProbeSpans {
  readonly grants = new Grants();
  /** By waiter: the grants that were in its way. */
  private readonly obstacles = new Map<string, LockEvent[]>();
  /** Grants that someone has waited for. */
  private readonly contended = new WeakMap<LockEvent, { sampled?: SpanIds; isOver?: boolean }>();
  /** Those still held that a span has gone out with a link to. */
  private readonly mustAppear = new Set<LockEvent>();
  private lastTime = 0;

  /** Without `everyHold`, a hold gets a span only if someone waited for it. */
  constructor(private readonly everyHold: boolean) {}

  add(event: ProbeEvent, refine: Refine): TraceSpan[] {
    if (event.event === 'lost') return this.finish();
    if (!('key' in event)) return [];
    this.lastTime = event.time;
    const grant = this.grants.of(event);
    this.grants.add(event);
    if (event.event === 'wait') this.beginWait(event);
    const { time, waitedUs, heldUs } = event;
    if (waitedUs !== undefined) return this.endWait(event, time - waitedUs / 1000, refine);
    return heldUs === undefined ? [] : this.endHold(event, time - heldUs / 1000, refine, grant);
  }

  finish(): TraceSpan[] {
    const end: SpanTime = { time: this.lastTime, precision: 'cut' };
    const spans = [...this.mustAppear].map((grant) => ({ ...spanOf('hold', grant, grant.time), end }));
    for (const known of [this.mustAppear, this.obstacles, this.grants]) known.clear();
    return spans;
  }

  private beginWait(event: LockEvent): void {
    const rivals = this.grants.inWayOf(event, LINKED_HOLDERS);
    for (const grant of rivals) if (!this.contended.has(grant)) this.contended.set(grant, {});
    this.obstacles.set(trackOf(event).id, rivals);
  }

  private endWait(event: LockEvent, start: number, refine: Refine): TraceSpan[] {
    const { id } = trackOf(event);
    const rivals = this.obstacles.get(id) ?? [];
    this.obstacles.delete(id);
    if (refine('wait', event, start)) return [];
    const links = rivals.map((grant): SpanLink => {
      const { sampled, isOver } = this.contended.get(grant)!;
      if (!isOver) this.mustAppear.add(grant);
      const { traceId, spanId } = sampled ?? idsOf('hold', grant);
      return { traceId, spanId, role: 'holder', evidence: 'observed', track: trackOf(grant), time: start };
    });
    return [{ ...spanOf('wait', event, start), links }];
  }

  private endHold(event: LockEvent, start: number, refine: Refine, grant?: LockEvent): TraceSpan[] {
    const sampled = refine('hold', event, start);
    const wasWanted = grant !== undefined && this.contended.has(grant);
    if (wasWanted) this.contended.set(grant, { sampled, isOver: true });
    const isOwed = grant !== undefined && this.mustAppear.delete(grant);
    if (!isOwed && (sampled || !(wasWanted || this.everyHold))) return [];
    return [{ ...spanOf('hold', event, start), ...idsOf('hold', grant ?? event) }];
  }
}

function spanOf(kind: 'wait' | 'hold', event: LockEvent, start: number): TraceSpan {
  const { server, pid, segment, slice, session, type, object, reason } = event;
  const mode = event.mode ?? type;
  return {
    ...idsOf(kind, event),
    kind,
    name: kind === 'hold' ? `hold ${mode}` : `wait ${type === 'barrier' ? 'parallel' : 'lock'}`,
    title: `${kind === 'hold' ? 'holds' : 'waits for'} ${event.mode ? `${mode} on ` : ''}${object}`,
    track: trackOf(event),
    start: { time: start, precision: 'exact' },
    end: { time: event.time, precision: 'exact' },
    isProbed: true,
    attributes: {
      'db.system.name': 'postgresql',
      ...(server && serverAttributes({ server, host: server.replace(/:\d+$/, '') })),
      'postgresql.pid': pid,
      'waitgraph.segment': segment,
      'waitgraph.slice': slice,
      'waitgraph.session': session,
      ...holdAttributes({ mode, type, object }),
      'waitgraph.end.reason': reason,
    },
    links: [],
    events: [],
  };
}
