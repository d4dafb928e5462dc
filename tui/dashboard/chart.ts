import { createRequire } from 'node:module';
import { PassThrough, Writable } from 'node:stream';
import { largest } from '../../agent/collections.js';
import type { History } from '../../collector/tracker/history.js';
import { span, type Line } from '../rows/text.js';

interface Screen {
  lines: [attributes: number, character: string][][];
  append(widget: object): void;
  render(): void;
  destroy(): void;
}
type Widget = new (options: object) => { options: { maxY?: number }; setData(...data: unknown[]): void };

// blessed has no ES modules, and blessed-contrib's index loads a dozen widgets that we do not draw.
const require = createRequire(import.meta.url);
const blessed = require('blessed') as { screen(options: object): Screen };
const LineChart = require('blessed-contrib/lib/widget/charts/line.js') as Widget;
const Sparkline = require('blessed-contrib/lib/widget/sparkline.js') as Widget;

/** Ink owns the terminal, so a widget draws on a screen of its own, and its cells are copied out. */
function canvasFor(
  widget: Widget,
  options: object,
): (columns: number, rows: number, data: unknown[], maxY?: number) => string[] {
  let canvas: { size: string; screen: Screen; chart: InstanceType<Widget> } | undefined;
  return (columns, rows, data, maxY) => {
    const size = `${columns}x${rows}`;
    if (canvas?.size !== size) {
      canvas?.screen.destroy();
      const output = Object.assign(new Writable({ write: (_chunk, _encoding, done) => done() }), {
        columns,
        rows,
      });
      const screen = blessed.screen({
        input: new PassThrough(),
        output,
        terminal: 'vt100',
        forceUnicode: true,
      });
      canvas = {
        size,
        screen,
        chart: new widget({ ...options, screen, width: columns, height: rows }),
      };
      screen.append(canvas.chart);
    }
    canvas.chart.options.maxY = maxY;
    canvas.chart.setData(...data);
    canvas.screen.render();
    return canvas.screen.lines.map((cells) =>
      cells
        .map(([, character]) => character)
        .join('')
        .trimEnd(),
    );
  };
}

const drawLineChart = canvasFor(LineChart, { wholeNumbersOnly: true, xLabelPadding: 10, numYLabels: 2.5 });
const drawSparkline = canvasFor(Sparkline, { tags: true });

export const clockTime = (millis: number): string => new Date(millis).toTimeString().slice(0, 8);

export function waitersChart(samples: History['waiters'], columns: number, rows: number): Line[] {
  const shown = samples.slice(-2 * columns);
  const x = shown.map(({ at }) => clockTime(at));
  const y = shown.map(({ count }) => count);
  // An even peak keeps the middle label whole; the quarter above it keeps the top label on the chart.
  const peak = 2 * Math.ceil(Math.max(1, largest(y)) / 2);
  const lines = shown.length > 1 ? drawLineChart(columns, rows + 2, [{ x, y }], peak * 1.25) : [];
  return [[span('Waiters over time', 'faint')], ...lines.map((line) => [span(line, 'code')])].slice(0, rows);
}

export function waitersSparkline(samples: History['waiters'], columns: number): string {
  // The leading zero anchors the scale, which otherwise starts at the lowest value.
  const counts = [0, ...samples.slice(-columns).map(({ count }) => count)];
  return drawSparkline(columns + 3, 4, [[''], [counts]])[2]!.slice(1);
}

export const localDate = (millis: number): string =>
  new Date(millis - new Date(millis).getTimezoneOffset() * 60_000).toISOString().slice(0, 10);
