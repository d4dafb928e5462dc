import { judgeAll } from '../recording/cursor.js';
import type { Recording } from '../recording/reader.js';
import { queryShower } from '../text/redact.js';
import type { Verdict } from '../verdict/verdict.js';
import type { TraceSpan } from './spans.js';
import { Tracker } from './tracker.js';

export interface SpanOptions {
  stuckAfter?: number;
  keepLiterals?: boolean;
  everyHold?: boolean;
}

/** The spans of a whole recording, as they end. */
export function* recordedSpans(
  recording: Recording,
  { stuckAfter, keepLiterals, everyHold }: SpanOptions,
  onVerdict?: (verdict: Verdict, index: number) => void,
): Generator<TraceSpan> {
  const tracker = new Tracker({ showQuery: queryShower(keepLiterals), everyHold });
  for (const step of judgeAll(recording, stuckAfter)) {
    if ('events' in step) {
      yield* tracker.addEvents(step.events);
      continue;
    }
    if (step.followsGap) yield* tracker.finish();
    onVerdict?.(step.verdict, step.index);
    yield* tracker.next(step.verdict);
  }
  yield* tracker.finish();
}
