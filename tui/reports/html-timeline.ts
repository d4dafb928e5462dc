import { groupBy } from '../../agent/collections.js';
import type { SpanTime, TraceSpan } from '../../collector/telemetry/spans.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { markup, notDrawn, utc, type Markup } from './html-markup.js';
import { percentIn, ticksOver } from './html-ticks.js';
import { lengthOf } from './post-mortem-words.js';

const MAX_TRACKS = 40;
const SPANS_PER_TRACK = 6;
const TITLE_LENGTH = 200;
const ORDER: TraceSpan['kind'][] = ['blocker', 'statement', 'process', 'hold', 'wait'];

const QUALIFIERS: Record<SpanTime['precision'], string> = {
  exact: '',
  sampled: 'about ',
  earliest: 'up to ',
  latest: 'at least ',
  cut: '',
};

function extentOf({ start, end }: TraceSpan): string {
  const qualifier = QUALIFIERS[start.precision] || QUALIFIERS[end.precision];
  return `${qualifier}${lengthOf(end.time - start.time)}${end.precision === 'cut' ? ' so far' : ''}`;
}

/** A row for each span, under its process: roots first. */
export function timelineFigure({ findings, takenAt }: LinkedVerdict, spans: TraceSpan[]): Markup {
  const byTrack = groupBy(spans, ({ track }) => track.id);
  const nodes = findings.flatMap(({ roots, blocked }) => [...roots, ...blocked]);
  const ids = new Set(nodes.flatMap(({ id, owner }) => [owner?.id ?? id, id]));
  const all = [...ids].map((id) => byTrack.get(id) ?? []).filter((own) => own.length > 0);
  const inOrder = (a: TraceSpan, b: TraceSpan): number =>
    ORDER.indexOf(a.kind) - ORDER.indexOf(b.kind) || b.end.time - a.end.time;
  const tracks = all.slice(0, MAX_TRACKS).map((own) => own.sort(inOrder).slice(0, SPANS_PER_TRACK));
  const from = Math.min(takenAt - 1, ...tracks.flat().map(({ start }) => start.time));
  const until = Math.max(takenAt, ...tracks.flat().map(({ end }) => end.time));
  const percent = (time: number): number => percentIn({ from, until }, time);

  const rows = tracks.flatMap((own) =>
    own.map((span, index) => {
      const { kind, start, end, track, title, error } = span;
      const vague = start.precision === 'exact' ? '' : ' vague';
      const text = kind === 'process' ? 'its part of the statement' : title.slice(0, TITLE_LENGTH);
      return markup`<tr${index === 0 && markup` class="first"`}><th>${index === 0 && track.label}</th><td class="what" title="${text}">${text}</td>
<td class="lane"><div class="bar ${kind}${vague}${error && ' error'}" style="left:${percent(start.time)}%;width:${percent(end.time) - percent(start.time)}%"></div><div class="now" style="left:${percent(takenAt)}%"></div></td><td class="length">${extentOf(span)}</td></tr>\n`;
    }),
  );
  return markup`<figure><table id="timeline"><tr class="axis"><th></th><td class="what"></td><td class="lane">${ticksOver({ from, until }, false, 'half')}</td><td class="length"></td></tr>\n${rows}</table>
<figcaption>Time runs from ${utc(from)}; the line is the moment of the verdict. A striped bar's start is known only from sampling, or as a bound.${notDrawn(all.length - tracks.length)}</figcaption></figure>`;
}
