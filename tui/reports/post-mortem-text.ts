import { largest } from '../../agent/collections.js';
import {
  LIMITS,
  type PastIncident,
  type Pattern,
  type PatternSide,
  type Report,
} from '../../collector/report/report.js';
import { count } from '../../collector/text/words.js';
import { fit, plainText, span, wrap } from '../rows/text.js';
import { aligned, sectionsAsText } from './columns.js';
import {
  costOf,
  costTables,
  incidentCountOf,
  lengthOf,
  outcomeOf,
  patternCostOf,
  roleOf,
  sourcesOf,
  statementsOf,
  stepsOfSide,
  tellingPatterns,
  timeSentenceOf,
  waitingOf,
  whoWaited,
} from './post-mortem-words.js';

const GROUPS_SHOWN = 6;
const STATEMENT_COLUMNS = 160;
const SIDE_COLUMNS = 56;
const LABEL_COLUMNS = 9;

const cut = (text: string): string => plainText(fit([span(text)], STATEMENT_COLUMNS));
const labelled = (label: string, text: string): string => `   ${label.padEnd(LABEL_COLUMNS)}${text}`;

/** In the zone that `--since` and `--until` read. Swedish dates are ISO dates. */
const localTime = (time: number, withZone = false): string =>
  new Date(time)
    .toLocaleString('sv', withZone ? { dateStyle: 'short', timeStyle: 'long' } : {})
    .replace('−', '-');

export function postMortemText(report: Report): string {
  const { from, until, hasTimes, incidents, time, notes } = report;
  const patterns = tellingPatterns(report);
  const folded = new Map(patterns.flatMap(({ id, count: times }) => (times > 1 ? [[id, times]] : [])));
  const detailed = incidents.filter(({ pattern = '' }) => !folded.has(pattern)).slice(0, LIMITS.detailed);
  const rest = [...folded.values()].reduce(
    (left, times) => left - times,
    incidentCountOf(report) - detailed.length,
  );
  const period = `${localTime(from)} to ${localTime(until, true)} (${lengthOf(until - from)}), from `;
  return sectionsAsText([
    [outcomeOf(report), `${hasTimes ? period : 'From '}${sourcesOf(report)}`],
    ...patterns.map((pattern) => patternLines(pattern, report)),
    ...detailed.map((incident, index) => incidentLines(incident, index + 1, report)),
    rest > 0
      ? [`And ${count(rest, 'smaller incident')}. The other formats list the costliest ${LIMITS.listed}.`]
      : [],
    time.sessionMillis > 0 ? ['Where the time went', timeSentenceOf(report)] : [],
    ...costTables(time).map(({ title, rows }) => [
      title,
      ...rows.map(
        ({ seconds, percent, name }) => `${seconds.padStart(9)} s ${`${percent}%`.padStart(4)}  ${cut(name)}`,
      ),
    ]),
    notes.length > 0 ? ['Notes', ...notes.map((note) => `- ${note}`)] : [],
  ]);
}

/** Each side has a column, in which its last statement is the one that waited. */
function sideBySide(sides: PatternSide[]): string[] {
  const columns = sides.map((side) => {
    const { steps, source } = stepsOfSide(side);
    const wrapped = (text: string, indent: number): string[] =>
      wrap([span(text)], SIDE_COLUMNS, [span(' '.repeat(indent))]).map(plainText);
    return [
      ...wrapped(`${side.name}, ${source}:`, 0),
      ...steps.flatMap((step, index) => wrapped(`${index + 1}. ${cut(step)}`, 3)),
    ];
  });
  const rows = Array.from({ length: largest(columns.map(({ length }) => length)) }, (_, row) =>
    columns.map((lines) => lines[row] ?? '').flatMap((cell, index) => (index > 0 ? ['|', cell] : cell)),
  );
  return aligned(rows).map((row) => `   ${row}`);
}

function patternLines(pattern: Pattern, { hasTimes }: Report): string[] {
  const { from, until, sides, inversion, prevention } = pattern;
  return [
    `DEADLOCK PATTERN: ${patternCostOf(pattern)}${hasTimes ? `, from ${localTime(from)} to ${localTime(until)}` : ''}`,
    ...(inversion ? [`   ${inversion}`] : []),
    ...sides.flatMap((_, index) => (index % 2 === 0 ? sideBySide(sides.slice(index, index + 2)) : [])),
    ...(prevention?.split('\n').map((line) => labelled('Prevent', line)) ?? []),
  ];
}

function incidentLines(incident: PastIncident, rank: number, { hasTimes }: Report): string[] {
  const { kind, from, server, summary, roots, holding, blocked, ending, cause, prevention, expected } =
    incident;
  const more = blocked.length - GROUPS_SHOWN;
  return [
    `${rank}. ${kind.toUpperCase()}${expected ? ', as expected,' : ''}${hasTimes ? ` at ${localTime(from)}` : ''}${server ? ` on ${server}` : ''}: ${costOf(incident)}`,
    `   ${summary}`,
    ...roots.flatMap((root) => [
      labelled(roleOf(root), [root.name, root.state].filter(Boolean).join(' ')),
      ...statementsOf(root).map(([what, sql]) => labelled('', `  ${what}: ${cut(sql)}`)),
      ...(root.lockNote ? [labelled('', `  ${root.lockNote}`)] : []),
    ]),
    ...holding.map(({ application, statement }) =>
      labelled('Holding', [application, statement && cut(statement)].filter(Boolean).join(': ')),
    ),
    ...blocked
      .slice(0, GROUPS_SHOWN)
      .flatMap((waiters) => [
        labelled('Waited', `${whoWaited(waiters)} ${waitingOf(waiters)}`),
        ...(waiters.statement ? [labelled('', `  ${cut(waiters.statement)}`)] : []),
      ]),
    ...(more > 0 ? [labelled('', `and ${count(more, 'more kind')} of waiter`)] : []),
    ...(cause ? [labelled('Why', cause)] : []),
    labelled('Ending', ending.text),
    ...(prevention?.split('\n').map((line) => labelled('Prevent', line)) ?? []),
  ];
}
