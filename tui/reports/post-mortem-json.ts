import type { Cost } from '../../collector/activity/summary.js';
import { DIMENSIONS } from '../../collector/activity/use.js';
import type { PastIncident, Report } from '../../collector/report/report.js';
import { jsonText } from './json.js';
import { incidentCountOf } from './post-mortem-words.js';

const COSTS_LISTED = 20;

const seconds = (millis: number): number => Math.round(millis) / 1000;
const costsOf = (costs: Cost[]): object[] =>
  costs
    .slice(0, COSTS_LISTED)
    .map(({ name, sessionMillis }) => ({ name, sessionSeconds: seconds(sessionMillis) }));

export function postMortemJson(report: Report): string {
  const { from, until, hasTimes, sources, totals, incidents, time, notes } = report;
  const iso = (millis: number): string | null => (hasTimes ? new Date(millis).toISOString() : null);
  const incidentOf = (incident: PastIncident): object => ({
    id: incident.id,
    kind: incident.kind,
    source: incident.source,
    server: incident.server,
    summary: incident.summary,
    startedAt: iso(incident.from),
    endedAt: iso(incident.until),
    seconds: seconds(incident.until - incident.from),
    sessionSeconds: seconds(incident.sessionMillis),
    sessions: incident.sessions,
    roots: incident.roots.map(({ isSuspect, ...root }) => ({ ...root, suspect: isSuspect })),
    holding: incident.holding,
    blocked: incident.blocked.map((waiters) => ({
      application: waiters.application,
      statement: waiters.statement,
      waitsFor: waiters.waitsFor,
      sessions: waiters.sessions,
      pids: waiters.pids,
      sessionSeconds: seconds(waiters.sessionMillis),
      longestSeconds: seconds(waiters.longestMillis),
    })),
    ending: incident.ending,
    cause: incident.cause,
    prevention: incident.prevention,
    expected: incident.expected,
    pattern: incident.pattern,
  });
  return jsonText({
    format: 1,
    startedAt: iso(from),
    endedAt: iso(until),
    sources,
    incidentCount: incidentCountOf(report),
    totals: totals.map(({ sessionMillis, ...total }) => ({
      ...total,
      sessionSeconds: seconds(sessionMillis),
    })),
    patterns: report.patterns.map((pattern) => ({
      id: pattern.id,
      count: pattern.count,
      firstAt: iso(pattern.from),
      lastAt: iso(pattern.until),
      sessionSeconds: seconds(pattern.sessionMillis),
      sides: pattern.sides,
      inversion: pattern.inversion,
      prevention: pattern.prevention,
    })),
    incidents: incidents.map(incidentOf),
    time: {
      watchedSeconds: seconds(time.watchedMillis),
      sessionSeconds: seconds(time.sessionMillis),
      loggedSessionSeconds: seconds(report.loggedMillis),
      kinds: costsOf(time.kinds),
      ...Object.fromEntries(DIMENSIONS.map((dimension) => [`${dimension}s`, costsOf(time.top[dimension])])),
    },
    notes,
  });
}
