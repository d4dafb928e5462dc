import { largest } from '../../agent/collections.js';
import type { Stretch } from '../../collector/activity/account.js';
import { TIME_KINDS } from '../../collector/activity/use.js';
import { LIMITS, type Report } from '../../collector/report/report.js';
import { duration } from '../../collector/text/words.js';
import { markup, utc, type Markup } from './html-markup.js';

const DAY_MILLIS = 86_400_000;
/** A numbered mark takes this share of a phone's width, in percent. */
const MARK_WIDTH = 7;

export const percentIn = ({ from, until }: Stretch, time: number): number =>
  (100 * (time - from)) / Math.max(1, until - from);

export function ticksOver({ from, until }: Stretch, hasTimes: boolean): Markup {
  const text = (time: number): string =>
    hasTimes ? utc(time).slice(...(until - from > DAY_MILLIS ? [5, 16] : [11, 19])) : duration(time - from);
  return markup`<div class="ticks">${[from, (from + until) / 2, until].map((time) => markup`<span>${text(time)}</span>`)}</div>`;
}

/** The load over the whole period, and under it a link to each incident that is told in detail. */
export function chartFigure(report: Report): Markup {
  const { load, incidents, hasTimes, sources } = report;
  const totals = load.map((step) => [...(step?.values() ?? [])].reduce((sum, sessions) => sum + sessions, 0));
  // Sums of fractions overshoot a whole number by a hair.
  const peak = Number(largest(totals).toPrecision(2)) || 1;
  const scale = 100 / Math.max(peak, largest(totals));
  const columns = load.map((step, x) => {
    if (!step) return markup`<rect class="gap" x="${x}" y="0" width="1" height="100"/>`;
    let y = 100;
    return TIME_KINDS.filter((kind) => step.get(kind)).map((kind) => {
      const height = step.get(kind)! * scale;
      return markup`<rect class="${kind}" x="${x}" y="${(y -= height)}" width="1" height="${height}"/>`;
    });
  });
  const lanes: Stretch[][] = [];
  const marks = incidents.slice(0, LIMITS.detailed).map((incident, index) => {
    const from = Math.min(100 - MARK_WIDTH / 4, percentIn(report, incident.from));
    const until = Math.max(from, percentIn(report, incident.until));
    const isClear = (other: Stretch): boolean =>
      Math.max(other.until, other.from + MARK_WIDTH) <= from ||
      Math.max(until, from + MARK_WIDTH) <= other.from;
    const lane = lanes.find((taken) => taken.every(isClear)) ?? lanes[lanes.push([]) - 1]!;
    lane.push({ from, until });
    return markup`<a href="#incident-${index + 1}" title="${incident.summary}" style="left:min(${from}%,100% - 22px);width:${until - from}%;top:${lanes.indexOf(lane) * 26}px">${index + 1}</a>`;
  });
  const kinds = [
    ...TIME_KINDS.filter((kind) => load.some((step) => step?.get(kind))),
    ...(load.includes(null) ? ['gap'] : []),
  ];
  const legend = kinds.map(
    (kind) => markup`<span><i class="${kind}"></i>${kind === 'gap' ? 'not watched' : kind}</span> `,
  );
  const what = sources.some(({ format }) => format === 'recording')
    ? 'Active sessions'
    : 'Sessions in logged waits';
  return markup`<figure id="chart"><div class="faint">${what}, from 0 to ${String(peak)}</div>
<svg role="img" aria-label="${what} over time" viewBox="0 0 ${load.length} 100" preserveAspectRatio="none" shape-rendering="crispEdges">${columns}</svg>
${ticksOver(report, hasTimes)}<div class="marks" style="height:${lanes.length * 26}px">${marks}</div>
<figcaption class="legend">${legend}${marks.length > 0 && markup`<span>A number leads to its incident.</span>`}</figcaption></figure>`;
}
