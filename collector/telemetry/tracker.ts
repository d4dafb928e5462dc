import { createHash } from 'node:crypto';
import { isIdle } from '../../agent/observation.js';
import type { Node } from '../graph.js';
import { ABSENCES_TO_RESOLVE } from '../history.js';
import type { Verdict } from '../judge.js';
import { localTime, sightingsOf, statementOf, type Sighting } from './sightings.js';
import type { Moment, SpanEvent, SpanIds, SpanLink, TraceSpan } from './spans.js';

interface OpenSpan
  extends SpanIds, Pick<TraceSpan, 'kind' | 'name' | 'title' | 'track' | 'attributes' | 'error' | 'start'> {
  parent: OpenSpan | undefined;
  remoteParentId: string | undefined;
  statement: string | undefined;
  piece: number;
  /** Were it to end now. */
  end: Moment;
  absences: number;
  links: Map<string, SpanLink>;
  event?: SpanEvent;
}

export interface TrackerOptions {
  showQuery: (sql: string) => string;
  /** Whether what lasts is ended and begun again from time to time, so that it can be seen before it is over. */
  inPieces?: boolean;
}

const PIECE_MILLIS = { first: 10_000, later: 30_000 };
/** The SDK's own limit. */
const MAX_LINKS = 128;

/** Ids follow from the input, so that a recording that is exported twice gives the same spans. */
const idFrom = (seed: string, digits: number): string =>
  createHash('sha256').update(seed).digest('hex').slice(0, digits);

/** Follows findings from verdict to verdict, and hands back spans as they end. It has no clock and does no I/O. */
export class Tracker {
  /** Parents come before their children. */
  private readonly open = new Map<string, OpenSpan>();
  private lastAt: number | undefined;
  private cutAt = Infinity;

  constructor(private readonly options: TrackerOptions) {}

  next(verdict: Verdict): TraceSpan[] {
    const now = verdict.takenAt;
    const sightings = sightingsOf(verdict, this.lastAt ?? now, this.options.showQuery);
    this.lastAt = now;
    if (this.open.size === 0) this.cutAt = now + PIECE_MILLIS.first;
    for (const span of this.open.values()) span.absences++;
    for (const sighting of sightings) this.see(sighting, now);
    for (const sighting of sightings) this.link(sighting, now);
    this.followStatements(verdict);
    if (!this.options.inPieces || now < this.cutAt) return this.close(ABSENCES_TO_RESOLVE);

    // All are cut at once, so that no span that goes out names a parent or blocker that has not.
    this.cutAt = now + PIECE_MILLIS.later;
    const ended = [...this.close(1), ...this.cut()];
    for (const span of this.open.values()) {
      const { traceId, spanId, track } = span;
      span.links = new Map([
        [spanId, { traceId, spanId, track, role: 'previous', evidence: 'observed', time: now }],
      ]);
      Object.assign(span, { spanId: idFrom(spanId, 16), piece: span.piece + 1, event: undefined });
      span.start = { time: now, precision: 'cut' };
    }
    for (const sighting of sightings) this.link(sighting, now);
    return ended;
  }

  /** Ends all that is open: watching has stopped, or has a gap. */
  finish(): TraceSpan[] {
    const ended = [...this.close(1), ...this.cut()];
    this.open.clear();
    this.lastAt = undefined;
    return ended;
  }

  private see(sighting: Sighting, now: number): void {
    const { key, kind, name, title, track, attributes, error, event, statement } = sighting;
    const span = this.open.get(key) ?? this.begin(sighting, now);
    Object.assign(span, { kind, name, title, track, attributes, statement, absences: 0 });
    span.end = { time: Math.max(now, span.start.time), precision: 'sampled' };
    span.error ??= error;
    span.event ??= event;
  }

  private begin(
    { key, parent: above, start, traceparent, kind, name, title, track }: Sighting,
    now: number,
  ): OpenSpan {
    const parent = above && this.open.get(above.key)!;
    const [, remoteTraceId, remoteParentId] = traceparent?.split('-') ?? [];
    const seed = `${key} ${now} ${this.options.inPieces}`;
    const span: OpenSpan = {
      traceId: parent?.traceId ?? remoteTraceId ?? idFrom(`trace ${seed}`, 32),
      spanId: idFrom(seed, 16),
      ...{ kind, name, title, track, parent, remoteParentId },
      start: { ...start, time: Math.min(now, start.time) },
      end: start,
      attributes: {},
      statement: undefined,
      piece: 1,
      absences: 0,
      links: new Map(),
    };
    // A lock may be older than the statement that holds it. Nothing else began before its parent.
    if (parent && kind !== 'hold' && parent.piece === 1)
      span.start.time = Math.max(span.start.time, parent.start.time);
    this.open.set(key, span);
    return span;
  }

  private link({ key, links }: Sighting, time: number): void {
    const known = this.open.get(key)!.links;
    for (const { to, role, evidence } of links) {
      const { traceId, spanId, track } = this.open.get(to.key)!;
      const earlier = known.get(spanId);
      if (earlier || known.size < MAX_LINKS)
        known.set(spanId, { traceId, spanId, track, role, evidence, time: earlier?.time ?? time });
    }
  }

  /** A statement that is no longer stuck may still run, and the server says when it ended unless another began. */
  private followStatements(verdict: Verdict): void {
    let nodes: Map<string, Node> | undefined;
    for (const span of this.open.values()) {
      if (span.absences === 0 || !span.statement) continue;
      const node = (nodes ??= new Map(verdict.nodes.map((each) => [each.id, each]))).get(span.track.id);
      const backend = node?.backend;
      if (!backend?.queryStartedAt || statementOf(node!) !== span.statement) continue;
      if (!isIdle(backend))
        Object.assign(span, { absences: 0, end: { time: verdict.takenAt, precision: 'sampled' } });
      else if (backend.stateChangedAt) {
        const time = localTime(verdict, node!.instance, backend.stateChangedAt);
        span.end = { time: Math.max(span.end.time, time), precision: 'exact' };
      }
    }
  }

  private close(absences: number): TraceSpan[] {
    const ended: TraceSpan[] = [];
    for (const [key, span] of this.open) {
      if (span.absences < absences) continue;
      this.open.delete(key);
      ended.push(finished(span, span.end));
    }
    return ended.reverse();
  }

  private cut(): TraceSpan[] {
    return [...this.open.values()]
      .map((span) => finished(span, { time: span.end.time, precision: 'cut' }))
      .reverse();
  }
}

function finished(span: OpenSpan, end: Moment): TraceSpan {
  const { traceId, spanId, kind, name, title, track, start, error, parent, remoteParentId, event, piece } =
    span;
  const parentId = parent?.spanId ?? remoteParentId;
  return {
    ...{ traceId, spanId, kind, name, title, track, start, end, error },
    parent: parentId ? { spanId: parentId, isRemote: !parent } : undefined,
    attributes: { ...span.attributes, 'waitgraph.piece': piece },
    links: [...span.links.values()],
    events: event ? [{ ...event, time: Math.min(end.time, Math.max(start.time, event.time)) }] : [],
  };
}
