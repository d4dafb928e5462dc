/** A finished span as plain data, which every trace format and the timeline are written from. */
import { createHash } from 'node:crypto';

export type Attributes = Record<string, string | number | boolean | undefined>;

/**
 * `exact`: from the server or a probe. `sampled`: between two looks. `earliest`: it was no earlier, and may have
 * been much later. `latest`: it was no later. `cut`: the span was divided or given up here, and the thing went on.
 */
export type Precision = 'exact' | 'sampled' | 'earliest' | 'latest' | 'cut';

/** Epoch milliseconds, on the clock of the host that watched. */
export interface SpanTime {
  time: number;
  precision: Precision;
}

export interface SpanIds {
  traceId: string;
  spanId: string;
}

/** The process, or other node, that a span is about. */
export interface Track {
  id: string;
  label: string;
  server: string;
  pid: number | null;
}

export interface SpanLink extends SpanIds {
  role: 'holder' | 'ahead' | 'peer' | 'root' | 'previous';
  evidence: 'observed' | 'inferred';
  track: Track;
  /** When it was first seen. Both spans were open then, except for a `previous` piece. */
  time: number;
}

export interface SpanEvent {
  name: string;
  time: number;
  attributes: Record<string, Attributes[string] | string[]>;
}

export interface TraceSpan extends SpanIds {
  kind: 'statement' | 'blocker' | 'process' | 'wait' | 'hold';
  /** One of few, as backends group by it. */
  name: string;
  /** In words, for a picture. */
  title: string;
  parent?: { spanId: string; isRemote: boolean };
  track: Track;
  start: SpanTime;
  end: SpanTime;
  attributes: Attributes;
  links: SpanLink[];
  events: SpanEvent[];
  error?: string;
  /** Only probes saw it. */
  isProbed?: true;
}

/** Ids follow from the input, so that a recording that is exported twice gives the same spans. */
export const idFrom = (seed: string, digits: number): string =>
  createHash('sha256').update(seed).digest('hex').slice(0, digits);

export const attributesOf = ({ attributes, kind, start, end, isProbed }: TraceSpan): Attributes => ({
  ...attributes,
  'waitgraph.span.kind': kind,
  'waitgraph.source': isProbed ? 'probes' : 'looks',
  'waitgraph.start.precision': start.precision,
  'waitgraph.end.precision': end.precision,
});
