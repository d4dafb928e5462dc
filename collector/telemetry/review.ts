import type { Recording } from '../recording/reader.js';
import type { Finding, Verdict } from '../verdict/verdict.js';
import { Incidents, type Incident } from '../watch/incidents.js';
import { recordedSpans, type SpanOptions } from './recorded.js';
import type { TraceSpan } from './spans.js';

export interface Episode extends Pick<Finding, 'kind' | 'summary' | 'lastedMillis' | 'timing'> {
  seenAt: number;
}

/** One moment of a recording, with what led up to it and followed. */
export interface Review {
  verdict: Verdict;
  /** Those of the incident that the moment is in. */
  spans: TraceSpan[];
  startedAt: number;
  endedAt: number;
  /** The longest findings of the whole recording, in order of time, and how many there were in all. */
  episodes: Episode[];
  episodeCount: number;
}

const SPANS_KEPT = 5000;
const EPISODES_KEPT = 50;

function episodeOf({ finding: { kind, summary, lastedMillis, timing }, verdict }: Incident): Episode {
  return { kind, summary, lastedMillis, timing, seenAt: verdict.takenAt };
}

const longestOf = (episodes: Episode[]): Episode[] =>
  episodes.toSorted((a, b) => b.lastedMillis - a.lastedMillis).slice(0, EPISODES_KEPT);

function severityOf({ findings: [worst] }: Verdict): number[] {
  if (!worst) return [0];
  const rank = worst.kind === 'deadlock' ? 4 : worst.kind === 'orphaned' ? 3 : worst.stuck ? 2 : 1;
  return [rank, worst.roots.length + worst.blocked.length, worst.lastedMillis];
}

function isNoBetter(verdict: Verdict, than: Verdict): boolean {
  const other = severityOf(than);
  return (
    (severityOf(verdict)
      .map((value, index) => value - (other[index] ?? 0))
      .find(Boolean) ?? 0) >= 0
  );
}

/** Reads the recording once. The moment is the look with the given index, or else the worst. */
export function reviewOf(recording: Recording, options: SpanOptions, chosen?: number): Review {
  let verdict: Verdict | undefined;
  let involved = new Set<string>();
  let since = Infinity;
  let spans: TraceSpan[] = [];
  const incidents = new Incidents();
  let episodes: Episode[] = [];
  let episodeCount = 0;

  const onVerdict = (current: Verdict, index: number): void => {
    for (const { event, incident } of incidents.next(current)) {
      if (event === 'opened') episodeCount++;
      if (event === 'resolved') episodes.push(episodeOf(incident));
    }
    if (episodes.length > 2 * EPISODES_KEPT) episodes = longestOf(episodes);
    if (chosen === undefined ? verdict && !isNoBetter(current, verdict) : index > chosen) return;
    verdict = current;
    const nodes = current.findings.flatMap(({ roots, blocked }) => [...roots, ...blocked]);
    involved = new Set(nodes.flatMap(({ id, owner }) => [id, owner?.id ?? id]));
    since =
      current.takenAt - current.findings.reduce((most, { lastedMillis }) => Math.max(most, lastedMillis), 0);
    spans = spans.filter(({ track, end }) => involved.has(track.id) && end.time >= since);
  };

  for (const span of recordedSpans(recording, options, onVerdict)) {
    const overlaps = span.start.time <= verdict!.takenAt && span.end.time >= since;
    if (overlaps && involved.has(span.track.id) && spans.length < SPANS_KEPT) spans.push(span);
  }
  const { startedAt, endedAt } = recording;
  const longest = longestOf([...episodes, ...incidents.open.map(episodeOf)]).sort(
    (a, b) => a.seenAt - b.seenAt,
  );
  return { verdict: verdict!, spans, startedAt, endedAt, episodes: longest, episodeCount };
}
