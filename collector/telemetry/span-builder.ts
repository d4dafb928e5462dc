import { isIdle, type Lock } from '../../agent/observation/types.js';
import type { ProbeEvent } from '../../agent/probes/event.js';
import type { Node } from '../graph/node.js';
import type { ShowQuery } from '../text/redact.js';
import { Presence, serversInSight } from '../tracker/presence.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import { ProbeSpans, type Refine } from './probe-spans.js';
import { localTime, spanStatesOf, statementOf, type Description, type SpanState } from './span-states.js';
import {
  idFrom,
  type SpanEvent,
  type SpanIds,
  type SpanLink,
  type SpanTime,
  type TraceSpan,
} from './spans.js';

interface OpenSpan extends SpanIds, Pick<TraceSpan, 'kind' | 'track' | 'error' | 'start'> {
  description: Description | (() => Description);
  parent: OpenSpan | undefined;
  remoteParentId: string | undefined;
  statement?: string;
  lock?: Lock;
  piece: number;
  /** Were it to end now. */
  end: SpanTime;
  presence: Presence;
  links: Map<string, SpanLink>;
  event?: SpanEvent;
}

interface SpanBuilderOptions {
  showQuery: ShowQuery;
  /** Whether what lasts is ended and begun again from time to time, so that it can be seen before it is over. */
  inPieces?: boolean;
  /** Whether a hold that probes saw gets a span though nobody waited for it. */
  everyHold?: boolean;
}

const PIECE_MILLIS = { first: 10_000, later: 30_000 };
/** The SDK's own limit. */
const MAX_LINKS = 128;

/** Follows spans from verdict to verdict, and hands them back as they end. It has no clock and does no I/O. */
export class SpanBuilder {
  /** Parents come before their children. */
  private readonly open = new Map<string, OpenSpan>();
  private lastAt: number | undefined;
  private cutAt = Infinity;
  private readonly probed: ProbeSpans;

  constructor(private readonly options: SpanBuilderOptions) {
    this.probed = new ProbeSpans(options.everyHold ?? false);
  }

  next(verdict: LinkedVerdict): TraceSpan[] {
    const now = verdict.takenAt;
    const states = spanStatesOf(verdict, this.lastAt ?? now, this.options.showQuery);
    this.lastAt = now;
    if (this.open.size === 0) this.cutAt = now + PIECE_MILLIS.first;
    const inSight = serversInSight(verdict);
    for (const span of this.open.values()) span.presence.miss(inSight);
    for (const state of states) this.see(state, now);
    for (const state of states) this.link(state, now);
    // One that stays open unseen must not keep an old verdict in memory.
    for (const span of this.open.values())
      if (span.presence.isMissing) span.description = descriptionOf(span);
    this.followStatements(verdict);
    if (!this.options.inPieces || now < this.cutAt) return this.close('isOver');

    // All are cut at once, so that no span that goes out names a parent or blocker that has not.
    this.cutAt = now + PIECE_MILLIS.later;
    const ended = [...this.close('isMissing'), ...this.cut()];
    for (const span of this.open.values()) {
      const { traceId, spanId, track } = span;
      span.links = new Map([
        [spanId, { traceId, spanId, track, role: 'previous', evidence: 'observed', time: now }],
      ]);
      Object.assign(span, { spanId: idFrom(spanId, 16), piece: span.piece + 1, event: undefined });
      span.start = { time: now, precision: 'cut' };
    }
    for (const state of states) this.link(state, now);
    return ended;
  }

  /** Takes the events that arrived by the end of the last look, or later. */
  addEvents(events: ProbeEvent[]): TraceSpan[] {
    if (events.length === 0) return [];
    const sampled = new Map<string, OpenSpan>();
    for (const span of this.open.values()) {
      const { kind, track, lock } = span;
      if (lock && span.end.precision !== 'exact')
        sampled.set(`${kind} ${track.server} ${lock.pid} ${lock.tag} ${lock.mode}`, span);
    }
    const refine: Refine = (kind, { server, pid, tag, mode, time }, start) => {
      const key = `${kind} ${server} ${pid} ${tag} ${mode}`;
      const span = sampled.get(key);
      // It may be an earlier or later turn with the same lock.
      if (!span || start > span.end.time || time < span.start.time) return undefined;
      sampled.delete(key);
      if (span.piece === 1) span.start = { time: start, precision: 'exact' };
      span.end = { time, precision: 'exact' };
      for (let above = span.parent; above && above.end.time < time; above = above.parent)
        above.end = { ...above.end, time };
      return { traceId: span.traceId, spanId: span.spanId };
    };
    return events.flatMap((event) => this.probed.add(event, refine));
  }

  /** Ends all that is open: watching has stopped, or has a gap. */
  finish(): TraceSpan[] {
    const ended = [...this.close('isMissing'), ...this.cut(), ...this.probed.finish()];
    this.open.clear();
    this.lastAt = undefined;
    return ended;
  }

  private see(state: SpanState, now: number): void {
    const { key, kind, track, describe, error, event, statement, lock } = state;
    const span = this.open.get(key) ?? this.begin(state, now);
    Object.assign(span, { track, description: describe, statement, lock });
    keepOpen(span, Math.max(now, span.start.time));
    span.error ??= error;
    span.event ??= event;
    if (kind !== 'hold' || span.piece > 1 || !lock || lock.pid === null) return;
    const granted = this.probed.grants.since({ ...lock, server: track.server, pid: lock.pid });
    if (granted !== undefined) span.start = { time: Math.min(granted, now), precision: 'exact' };
  }

  private begin(state: SpanState, now: number): OpenSpan {
    const { key, start, traceparent, kind, track, describe } = state;
    const parent = state.parent && this.open.get(state.parent.key);
    const [, remoteTraceId, remoteParentId] = traceparent?.split('-') ?? [];
    const seed = `${key} ${now} ${this.options.inPieces}`;
    const span: OpenSpan = {
      traceId: parent?.traceId ?? remoteTraceId ?? idFrom(`trace ${seed}`, 32),
      spanId: idFrom(seed, 16),
      kind,
      track,
      parent,
      remoteParentId,
      start: { ...start, time: Math.min(now, start.time) },
      end: start,
      description: describe,
      piece: 1,
      presence: new Presence([track.server]),
      links: new Map(),
    };
    // A lock may be older than the statement that holds it. Nothing else began before its parent.
    if (parent && kind !== 'hold' && parent.piece === 1)
      span.start.time = Math.max(span.start.time, parent.start.time);
    this.open.set(key, span);
    return span;
  }

  private link({ key, links }: SpanState, time: number): void {
    const known = this.open.get(key)!.links;
    for (const { to, role, evidence } of links) {
      const { traceId, spanId, track } = this.open.get(to.key)!;
      const earlier = known.get(spanId);
      if (earlier || known.size < MAX_LINKS)
        known.set(spanId, { traceId, spanId, track, role, evidence, time: earlier?.time ?? time });
    }
  }

  /** A statement that is no longer stuck may still run, and the server says when it ended unless another began. */
  private followStatements(verdict: LinkedVerdict): void {
    let nodes: Map<string, Node> | undefined;
    for (const span of this.open.values()) {
      if (!span.presence.isMissing || !span.statement) continue;
      const node = (nodes ??= new Map(verdict.nodes.map((each) => [each.id, each]))).get(span.track.id);
      if (!node?.backend?.queryStartedAt || statementOf(node) !== span.statement) continue;
      const { backend, instance } = node;
      if (!isIdle(backend)) keepOpen(span, verdict.takenAt);
      else if (backend.stateChangedAt) {
        const time = localTime(verdict, instance, backend.stateChangedAt);
        span.end = { time: Math.max(span.end.time, time), precision: 'exact' };
      }
    }
  }

  private close(which: 'isOver' | 'isMissing'): TraceSpan[] {
    const ended: TraceSpan[] = [];
    for (const [key, span] of this.open) {
      if (!span.presence[which]) continue;
      this.open.delete(key);
      ended.push(finished(span, span.end));
    }
    return ended.reverse();
  }

  private cut(): TraceSpan[] {
    const cutEnd = (end: SpanTime): SpanTime =>
      end.precision === 'exact' ? end : { ...end, precision: 'cut' };
    return [...this.open.values()].map((span) => finished(span, cutEnd(span.end))).reverse();
  }
}

function keepOpen(span: OpenSpan, time: number): void {
  span.presence = new Presence([span.track.server]);
  span.end = { time, precision: 'sampled' };
}

const descriptionOf = ({ description }: OpenSpan): Description =>
  typeof description === 'function' ? description() : description;

function finished(span: OpenSpan, end: SpanTime): TraceSpan {
  const { traceId, spanId, kind, track, start, error, parent, remoteParentId, event, piece } = span;
  const { name, title, attributes } = descriptionOf(span);
  const parentId = parent?.spanId ?? remoteParentId;
  return {
    traceId,
    spanId,
    kind,
    name,
    title,
    track,
    start,
    end,
    error,
    parent: parentId ? { spanId: parentId, isRemote: !parent } : undefined,
    attributes: { ...attributes, 'waitgraph.piece': piece },
    links: [...span.links.values()],
    events: event ? [{ ...event, time: Math.min(end.time, Math.max(start.time, event.time)) }] : [],
  };
}
