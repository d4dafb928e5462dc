import { remember } from '../../agent/collections.js';
import { attributesOf, type Track, type TraceSpan } from './spans.js';

interface Lane {
  /** Also the id of its first thread. */
  pid: number;
  /** Where its last outer slice, and its last wait, ended. */
  outerEnd: number;
  waitEnd: number;
  /** A second thread, for what only probes saw: it comes in another order than the rest. */
  probeTid?: number;
}

/** Above any pid that Linux gives. */
const FIRST_MADE_UP_PID = 2 ** 22 + 1;
/** An arrow binds to the slices around its ends, so it is drawn just before the look that saw both. */
const ARROW_MICROS = 1000;

const micros = (millis: number): number => Math.round(millis * 1000);

/** Chrome's JSON trace format, which ui.perfetto.dev opens, in pieces of text. */
export function* perfettoJson(spans: Iterable<TraceSpan>): Generator<string> {
  let separator = '\n';
  yield '{"displayTimeUnit":"ms","traceEvents":[';
  for (const event of traceEvents(spans)) {
    yield separator + JSON.stringify(event);
    separator = ',\n';
  }
  yield '\n]}\n';
}

function* traceEvents(spans: Iterable<TraceSpan>): Generator<object> {
  const lanes = new Map<string, Lane>();
  const takenPids = new Set<number>();
  const names: object[] = [];
  const addName = (of: 'process' | 'thread', pid: number, tid: number, name: string): number => {
    names.push({ ph: 'M', name: `${of}_name`, pid, tid, args: { name } });
    return tid;
  };
  const laneOf = ({ id, label, server, pid: realPid }: Track): Lane =>
    remember(lanes, id, () => {
      const pid = realPid && !takenPids.has(realPid) ? realPid : FIRST_MADE_UP_PID + lanes.size;
      takenPids.add(pid);
      addName('process', pid, pid, `${label} on ${server}`);
      addName('thread', pid, pid, label);
      return { pid, outerEnd: 0, waitEnd: 0 };
    });
  const probeTidOf = (lane: Lane): number =>
    (lane.probeTid ??= addName('thread', lane.pid, 2 * FIRST_MADE_UP_PID + lane.pid, 'probes'));
  let arrows = 0;

  for (const span of spans) {
    const lane = laneOf(span.track);
    const { pid } = lane;
    const tid = span.isProbed && span.kind === 'wait' ? probeTidOf(lane) : pid;
    const slice = { name: span.title, cat: span.kind, pid, tid };
    const args = { ...attributesOf(span), error: span.error };
    const [start, end] = [micros(span.start.time), micros(span.end.time)];
    if (span.kind === 'hold') {
      // Holds overlap as they like, which only asynchronous slices may.
      const id2 = { local: `0x${span.spanId}` };
      yield { ...slice, ph: 'b', ts: start, id2, args };
      yield { ...slice, ph: 'e', ts: end, id2 };
    } else if (span.isProbed) {
      yield { ...slice, ph: 'X', ts: start, dur: end - start, args };
    } else {
      // The slices of a thread must nest, and a blocker's transaction can overlap its own stuck statement.
      const earliest = span.kind === 'wait' ? Math.max(lane.outerEnd, lane.waitEnd) : lane.outerEnd;
      const ts = Math.min(end, Math.max(earliest, start));
      lane[span.kind === 'wait' ? 'waitEnd' : 'outerEnd'] = end;
      yield { ...slice, ph: 'X', ts, dur: end - ts, args };
    }
    for (const { name, time, attributes } of span.events)
      yield { name, cat: 'finding', ph: 'i', s: 't', pid, tid, ts: micros(time), args: attributes };
    for (const { role, evidence, track, time } of span.links) {
      if (role === 'root') continue;
      const from = laneOf(track);
      const name = evidence === 'inferred' ? `${role} (inferred)` : role;
      const arrow = { name, cat: 'blocks', id: ++arrows };
      const ts = micros(time) + (span.isProbed ? 1 : -ARROW_MICROS);
      const tail = { pid: from.pid, tid: span.isProbed ? probeTidOf(from) : from.pid, ts: ts - 1 };
      // An arrow cannot start at an asynchronous slice, which is all that this holder has.
      if (span.isProbed) yield { ...tail, name: `blocks ${span.track.label}`, cat: 'hold', ph: 'X', dur: 1 };
      yield { ...arrow, ph: 's', ...tail };
      yield { ...arrow, ph: 'f', bp: 'e', pid, tid, ts };
    }
    yield* names.splice(0);
  }
}
