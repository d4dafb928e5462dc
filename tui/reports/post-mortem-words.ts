/** The words that the post-mortem's text and its page share. */
import type { Cost, TimeSummary } from '../../collector/activity/summary.js';
import type { Dimension } from '../../collector/activity/use.js';
import type { PastIncident, Report, Root, Waiters } from '../../collector/report/report.js';
import { count, duration, listOf } from '../../collector/text/words.js';

const COSTS_SHOWN = 5;

export const sessionSeconds = (millis: number): string =>
  (millis / 1000).toLocaleString('en', { maximumFractionDigits: millis < 10_000 ? 1 : 0 });

export const incidentCountOf = ({ totals }: Report): number =>
  totals.reduce((sum, { incidents }) => sum + incidents, 0);

export function outcomeOf(report: Report): string {
  const { totals, notes } = report;
  if (totals.length === 0) return `No incident was found${notes.length > 0 ? ', but see the notes' : ''}.`;
  const millis = totals.reduce((sum, { sessionMillis }) => sum + sessionMillis, 0);
  const kinds = totals.map(({ kind, incidents }) =>
    kind === 'deadlock' ? count(incidents, kind) : `${incidents} ${kind}`,
  );
  const cost = millis > 0 ? `cost ${sessionSeconds(millis)} session-seconds` : 'of unknown cost';
  return `${count(incidentCountOf(report), 'incident')} ${cost}: ${listOf(kinds)}.`;
}

export const sourcesOf = ({ sources }: Report): string =>
  listOf(sources.map(({ name, format }) => `${name} (${format})`));

export const costOf = ({ sessionMillis, sessions, from, until }: PastIncident): string =>
  sessionMillis === 0
    ? 'cost not known'
    : `${sessionSeconds(sessionMillis)} session-seconds, ${count(sessions, 'session')} over ${duration(until - from)}`;

export function whoWaited({ sessions, pids, application }: Waiters): string {
  const who = sessions === 1 && pids.length === 1 ? `pid ${pids[0]}` : count(sessions, 'session');
  return application ? `${who} (${application})` : who;
}

export const waitingOf = ({ waitsFor, sessionMillis, longestMillis, sessions }: Waiters): string =>
  `for ${waitsFor}${sessionMillis > 0 ? `, ${duration(sessionMillis)}` : ''}${
    sessionMillis > 0 && sessions > 1 ? ` in all and up to ${duration(longestMillis)} at a time` : ''
  }`;

export const roleOf = ({ isSuspect }: Root): string => (isSuspect ? 'Suspect' : 'Root');

/** A root's statements, each with what is known of it. */
export function statementsOf({ statement, lockStatement }: Root): [string, string][] {
  const statements: [string, string][] = lockStatement ? [['Took the lock', lockStatement]] : [];
  if (statement && statement !== lockStatement) statements.push(['Latest statement', statement]);
  return statements;
}

const TITLES: Record<Dimension, string> = {
  wait: 'By wait',
  root: 'By root',
  object: 'By object',
  statement: 'By statement',
  application: 'By application',
};

interface CostRow {
  seconds: string;
  percent: number;
  name: string;
}

export function costTables({ top, sessionMillis }: TimeSummary): { title: string; rows: CostRow[] }[] {
  const rowOf = (cost: Cost): CostRow => ({
    seconds: sessionSeconds(cost.sessionMillis),
    percent: Math.round((100 * cost.sessionMillis) / sessionMillis),
    name: cost.name,
  });
  return Object.entries(TITLES)
    .map(([dimension, title]) => ({
      title,
      rows: top[dimension as Dimension]
        .filter((cost) => cost.sessionMillis > 0)
        .slice(0, COSTS_SHOWN)
        .map(rowOf),
    }))
    .filter(({ rows }) => rows.length > 0);
}

export function timeSentenceOf({ time, sources }: Report): string {
  const seconds = `${sessionSeconds(time.sessionMillis)} session-seconds`;
  return sources.some(({ format }) => format === 'recording')
    ? `Sessions were active for ${seconds} in the ${duration(time.watchedMillis)} that were watched.`
    : `The logged waits come to ${seconds}.`;
}
