import { count } from '../../collector/text/words.js';
import type { Verdict } from '../../collector/verdict/verdict.js';
import type { History } from '../../collector/watch/history.js';
import { hasSeveralServers, reliefText } from '../rows/finding-rows.js';
import { headline, serversOf } from '../rows/headline.js';
import type { Row } from '../rows/rows.js';
import { fit, pad, span, widthOf, wrap, type Line } from '../rows/text.js';
import { clockTime, waitersChart, waitersSparkline } from './chart.js';
import { confirmRows, detailsRows, helpRows } from './panels.js';
import { selectedIndex, VIEWS, type Origin, type Shown, type State } from './state.js';
import { viewRows } from './views.js';

export interface Frame {
  state: State;
  verdict: Verdict | null;
  history: History;
  columns: number;
  rows: number;
  origin?: Origin;
  /** Says what is on show, when it is not live. */
  banner?: Line;
  /** Something wrong with waitgraph's own work. */
  trouble?: string;
}

const GUTTER = 2;
const HEADLINE_ROWS = 3;
const SPARKLINE_COLUMNS = 12;
const CHART_ROWS = { least: 9, most: 12 };

/** The whole screen as lines that fit it, and what a key would act on. */
export function layOut(frame: Frame): { lines: Line[]; shown: Shown } {
  const { state, history, columns, rows, origin = 'server' } = frame;
  const verdict = state.frozen ?? frame.verdict;
  const top = topLines(frame, verdict);
  const bottom = [statusLine(frame, verdict), keysLine(state, origin)];
  const height = Math.max(1, rows - top.length - bottom.length);
  const width = columns - GUTTER;
  const panel = panelRows(state, verdict, origin);
  const content = panel ?? (verdict ? viewRows(state, verdict, history, width) : []);
  const stops = panel ? [] : content.filter(({ key }) => key !== undefined);
  const selectedStop = selectedIndex(state, stops);
  const selected = stops[selectedStop];

  const body: Line[] = [];
  let selectedAt = 0;
  for (const row of content) {
    if (row === selected) selectedAt = body.length;
    // Only what can reach the screen is measured, which keeps keys quick however long the list is.
    if (
      !panel &&
      body.length > selectedAt + 2 * height &&
      (!selected || selectedAt > 0 || selected === content[0])
    )
      break;
    for (const [index, line] of (row.indent ? wrap(row.line, width, row.indent) : [row.line]).entries()) {
      body.push([row === selected && index === 0 ? span('> ', 'current') : span('  '), ...line]);
    }
  }
  const chartRows = panel ? 0 : chartHeight(state, height, body.length);
  const room = height - chartRows;
  const maxScroll = Math.max(0, body.length - room);
  const scroll = Math.min(
    maxScroll,
    'scroll' in state.mode ? state.mode.scroll : Math.max(0, selectedAt - Math.floor(room / 2)),
  );
  const visible = Array.from({ length: room }, (_, index) => body[scroll + index] ?? []);
  if (scroll < maxScroll && room > 2) visible[room - 1] = [span('  … more below', 'faint')];
  const chart = chartRows > 0 ? waitersChart(history.waiters, columns, chartRows) : [];
  const chartLines = Array.from({ length: chartRows }, (_, index) => chart[index] ?? []);
  return {
    lines: [...top, ...visible, ...chartLines, ...bottom].slice(0, rows).map((line) => fit(line, columns)),
    shown: { verdict, stops, pageRows: Math.ceil(room / 2), maxScroll, origin },
  };
}

/** The cause comes first: in the waits view, the chart gets only what room is left. */
function chartHeight({ view }: State, height: number, bodyLines: number): number {
  const spare = view === 'History' ? Math.ceil(height * 0.6) : view === 'Waits' ? height - bodyLines - 1 : 0;
  return spare >= CHART_ROWS.least ? Math.min(spare, CHART_ROWS.most) : 0;
}

function panelRows({ mode }: State, verdict: Verdict | null, origin: Origin): Row[] | undefined {
  if (mode.name === 'help') return helpRows(origin);
  if (mode.name === 'confirm') return confirmRows(mode.request);
  if (mode.name !== 'details') return undefined;
  const current = verdict?.nodes.find(
    ({ id, backend }) => id === mode.node.id && backend?.startedAt === mode.node.backend?.startedAt,
  );
  return current
    ? detailsRows(current)
    : [{ line: [span('As it was when selected:', 'warn')] }, ...detailsRows(mode.node)];
}

function topLines({ state, columns, banner }: Frame, verdict: Verdict | null): Line[] {
  const sentence = verdict
    ? wrap(headline(verdict), columns, [span(' ')])
    : [[span(' LOOKING ', 'warn-badge'), span(' Connecting.')]];
  const kept = [
    ...sentence.slice(0, HEADLINE_ROWS - 1),
    ...(sentence.length >= HEADLINE_ROWS ? [sentence.slice(HEADLINE_ROWS - 1).flat()] : []),
  ];
  const tabs = VIEWS.map((view, index) =>
    span(
      view === state.view ? `[${index + 1} ${view}]` : ` ${index + 1} ${view} `,
      view === state.view ? 'current' : 'faint',
    ),
  );
  return [
    ...kept,
    ...fixLine(verdict, columns),
    ...(banner ? [banner] : []),
    [span('─', 'faint'), ...tabs, span('─'.repeat(Math.max(0, columns - widthOf(tabs) - 1)), 'faint')],
  ];
}

/** The cheapest way out of the worst finding stays in sight, whatever the view. */
function fixLine(verdict: Verdict | null, columns: number): Line[] {
  const remedy = verdict?.findings[0]?.remedies[0];
  if (!remedy) return [];
  // The same pid may be another session on another server.
  const [command] = remedy.commands;
  const where = command && hasSeveralServers(verdict) ? ` on ${command.server}` : '';
  const label = span(verdict.past ? ' Fix at the time: ' : ` Fix${where}: `, 'good');
  const relief = span(reliefText(remedy) && `  ${reliefText(remedy)}`, 'faint');
  return [[label, ...fit([span(remedy.title)], Math.max(0, columns - widthOf([label, relief]))), relief]];
}

function statusLine({ state, history, columns, trouble }: Frame, verdict: Verdict | null): Line {
  if (!verdict) return [];
  const serious = verdict.blindSpots.filter(({ minor }) => !minor).length;
  const left = [
    span(state.frozen ? ' PAUSED ' : '', 'warn-badge'),
    span(` ${clockTime(verdict.takenAt)} `, 'faint'),
    span(waitersSparkline(history.waiters, SPARKLINE_COLUMNS), 'code'),
    span(` ${verdict.waiting} waiting`),
    span(serious > 0 ? `  ${count(serious, 'blind spot')}` : '', 'warn'),
    span(trouble ? `  ${trouble}` : '', 'warn'),
    span(state.filter && state.mode.name !== 'filter' ? `  filter: ${state.filter}` : '', 'warn'),
  ];
  const right = [span(`  ${serversOf(verdict)}`, 'faint')];
  return [...pad(left, Math.max(widthOf(left), columns - widthOf(right))), ...right];
}

function keysLine({ mode, notice, filter }: State, origin: Origin): Line {
  if (mode.name === 'go')
    return [span(` Go to: ${mode.text}_`, 'strong'), span('  14:03:20, +5m, -30s, start or end', 'faint')];
  if (mode.name === 'filter')
    return [span(` Filter: ${filter}_`, 'strong'), span('  Enter keeps it, Esc clears it', 'faint')];
  if (mode.name === 'confirm')
    return [
      span(
        ` Press y to ${mode.request.action === 'cancel' ? 'cancel its statement' : `${mode.request.action} it`}, any other key to go back `,
        'bad-badge',
      ),
    ];
  if (notice) return [span(` ${notice}`, 'warn')];
  const keys =
    mode.name !== 'browse'
      ? 'Up Down scroll  Esc back  q quit'
      : origin === 'recording'
        ? 'Space play  , . step  [ ] seek  - + speed  n finding  g go to  ? help  q quit'
        : 'Enter details  c cancel  t terminate  / filter  p pause  s save  ? help  q quit';
  return [span(` ${keys}`, 'faint')];
}
