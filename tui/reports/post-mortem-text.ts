import { LIMITS, type PastIncident, type Report } from '../../collector/report/report.js';
import { count } from '../../collector/text/words.js';
import { fit, plainText, span } from '../rows/text.js';
import { sectionsAsText } from './columns.js';
import {
  costOf,
  costTables,
  incidentCountOf,
  lengthOf,
  outcomeOf,
  roleOf,
  sourcesOf,
  statementsOf,
  timeSentenceOf,
  waitingOf,
  whoWaited,
} from './post-mortem-words.js';

const GROUPS_SHOWN = 6;
const STATEMENT_COLUMNS = 160;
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
  const detailed = incidents.slice(0, LIMITS.detailed);
  const rest = incidentCountOf(report) - detailed.length;
  const period = `${localTime(from)} to ${localTime(until, true)} (${lengthOf(until - from)}), from `;
  return sectionsAsText([
    [outcomeOf(report), `${hasTimes ? period : 'From '}${sourcesOf(report)}`],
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
