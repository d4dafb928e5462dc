import { largest } from '../../agent/collections.js';
import { totalOf, type Load } from '../../collector/activity/summary.js';
import { TIME_KINDS, type TimeKind } from '../../collector/activity/use.js';
import { span, type Line, type Span } from '../rows/text.js';

/** Each kind has a mark of its own, so colour only repeats what the marks say. */
export const KIND_MARKS: Record<TimeKind, Span> = {
  CPU: span('+', 'good'),
  IO: span('o', 'code'),
  LWLock: span('=', 'warn'),
  IPC: span('x', 'plain'),
  Client: span('c', 'strong'),
  Timeout: span('z', 'faint'),
  Other: span('*', 'warn'),
  Unseen: span('?', 'faint'),
  Lock: span('█', 'bad'),
  Pool: span('p', 'bad'),
};
const [EMPTY, AT_REST] = [span(' '), span('▁', 'faint')];

/** The columns at the left, for the scale. */
export const SCALE_COLUMNS = 7;

/** One column for each load, stacked by kind. */
export function loadChart(loads: Load[], rows: number): Line[] {
  // Sums of fractions overshoot a whole number by a hair.
  const peak = Math.max(1, Math.ceil(largest(loads.map(totalOf)) - 1e-6));
  const columns = loads.map((load) => stackOf(load, rows / peak));
  return Array.from({ length: rows }, (_, row) => {
    const label = row === 0 ? String(peak) : row === rows - 1 ? '0' : '';
    const line = [span(`${label.padStart(SCALE_COLUMNS - 2)} │`, 'faint')];
    for (const column of columns) {
      const { text, tone } = column[rows - 1 - row] ?? EMPTY;
      const last = line.at(-1);
      if (last?.tone === tone) last.text += text;
      else line.push({ text, tone });
    }
    return line;
  });
}

/** From the bottom. Each cell goes to the kind that is furthest from having its share. */
function stackOf(load: Load, cellsPerSession: number): Span[] {
  if (!load) return [];
  const total = totalOf(load);
  if (total === 0) return [AT_REST];
  const shares = TIME_KINDS.map((kind) => ({ kind, due: (load.get(kind) ?? 0) * cellsPerSession, cells: 0 }));
  for (let left = Math.max(1, Math.round(total * cellsPerSession)); left > 0; left--)
    shares.reduce((a, b) => (b.due - b.cells > a.due - a.cells ? b : a)).cells++;
  return shares.flatMap(({ kind, cells }) => Array<Span>(cells).fill(KIND_MARKS[kind]));
}
