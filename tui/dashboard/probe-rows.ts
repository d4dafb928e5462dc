import type { ProbeHistory } from '../../collector/watch/history.js';
import { count } from '../../collector/text/words.js';
import { microseconds } from '../reports/trace.js';
import { paragraph, type Row } from '../rows/rows.js';
import { pad, span, type Line, type Tone } from '../rows/text.js';
import { clockTime } from './chart.js';

const SHOWN = 50;
const FIGURE_COLUMNS = 9;

/** What probes have added up: it includes the waits that began and ended between two looks. */
export function probeRows(probes: ProbeHistory, filter: string, width: number): Row[] {
  const line = (name: string, figures: string[], tone: Tone): Line => [
    ...pad([span(name, tone)], width - figures.length * FIGURE_COLUMNS),
    span(figures.map((figure) => figure.padStart(FIGURE_COLUMNS)).join(''), tone),
  ];
  const rows = probes
    .locks()
    .map((total) => ({
      ...total,
      name: [total.mode?.replace(/Lock$/, ''), total.object].filter(Boolean).join(' on '),
    }))
    .filter(({ name }) => name.toLowerCase().includes(filter.toLowerCase()))
    .slice(0, SHOWN)
    .map(({ name, waits, waitedUs, held }): Row => {
      const times = [waits > 0 ? waitedUs : undefined, held?.p50Us, held?.maxUs].map((micros) =>
        micros === undefined ? '-' : microseconds(micros),
      );
      return {
        line: line(name, [String(waits), ...times], waits > 0 ? 'warn' : 'plain'),
        key: `probed ${name}`,
      };
    });
  const lost = probes.totals.lost > 0 ? `; ${count(probes.totals.lost, 'event')} lost` : '';
  return [
    paragraph([span(`Seen by probes since ${clockTime(probes.since)}${lost}`, 'faint')]),
    ...(rows.length > 0
      ? [{ line: line('LOCK', ['WAITS', 'WAITED', 'HELD P50', 'HELD MAX'], 'faint') }, ...rows]
      : [{ line: [span('None.')] }]),
  ];
}
