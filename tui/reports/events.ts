import { nameOf } from '../../collector/graph/describe.js';
import { namedServerOf } from '../../collector/graph/node.js';
import type { Act } from '../../collector/guard/guard.js';
import type { EndedDeadlocks, ServerChange } from '../../collector/notices/notice.js';
import type { ShowQuery } from '../../collector/text/redact.js';
import { count, duration, inDatabases } from '../../collector/text/words.js';
import type { Alert } from '../../collector/tracker/alerts.js';
import { findingOf, incidentId } from '../../collector/tracker/incidents.js';
import type { OutageChange } from '../../collector/tracker/outages.js';
import type { Update } from '../../collector/tracker/tracker.js';
import { linked } from '../../collector/verdict/plain.js';
import { statusOfFinding } from '../../collector/verdict/status.js';
import { withoutCommands } from '../../collector/verdict/verdict.js';
import { printable } from '../rows/printable.js';
import type { GuardEvent, WatchEvent } from './json-types.js';
import { reportedFinding, reportedNode } from './json.js';

/** A queue may have thousands of sessions, and a webhook takes only so much. */
const NODES_SHOWN = 100;

/** What chat services read as a mention, a link or a style. */
const MARKUP = /[<>@*`~]|&(?=#?\w+;)|\](?=\()|:(?=\/\/)|(?<![\p{L}\p{N}_])_(?=.*_(?![\p{L}\p{N}]))/gu;

/** No way of escaping works in every service, so a mark becomes its full-width twin, which none of them reads. */
export const chatLine = (text: string): string =>
  printable(text).replace(MARKUP, (mark) => String.fromCharCode(mark.charCodeAt(0) + 0xfee0));

export const eventsOf = (
  { alerts, verdict }: Pick<Update, 'alerts' | 'verdict'>,
  showQuery: ShowQuery,
): WatchEvent[] => alerts.map((alert) => eventOf(alert, verdict.takenAt, showQuery));

function eventOf(alert: Alert, time: number, showQuery: ShowQuery): WatchEvent {
  if ('outage' in alert) return outageEvent(alert, time);
  if ('change' in alert) return changeEvent(alert.change);
  if ('ended' in alert) return deadlocksEvent(alert.ended, time);
  const { event, incident, lostTo } = alert;
  const { id, server } = incident;
  const verdict = linked(incident.verdict);
  const isOver = event === 'resolved';
  const finding = isOver ? withoutCommands(findingOf(incident)) : findingOf(incident);
  const status = statusOfFinding(finding);
  const lasted = duration(Math.max(finding.lastedMillis, verdict.takenAt - incident.openedAt));
  const head = isOver
    ? endingOf(`on ${server} after ${lasted}`, lostTo)
    : `${status.toUpperCase()} on ${server}`;
  return {
    event,
    time: new Date(time).toISOString(),
    id,
    text: chatLine(`${head}: ${finding.summary}`),
    status,
    server,
    ...(lostTo && { serverChange: lostTo.kind }),
    finding: reportedFinding(finding, verdict, showQuery),
    nodes: [...finding.roots, ...finding.blocked]
      .slice(0, NODES_SHOWN)
      .map((node) => reportedNode(node, verdict, showQuery)),
  };
}

function endingOf(place: string, lostTo: ServerChange | undefined): string {
  if (!lostTo) return `RESOLVED ${place}`;
  return lostTo.kind === 'restarted'
    ? `ENDED BY A RESTART ${place}`
    : `FATE UNKNOWN ${place}, because another server now answers`;
}

const changeEvent = ({ kind, server, summary, at }: ServerChange): WatchEvent => ({
  event: 'server-changed',
  time: new Date(at).toISOString(),
  id: incidentId(`change ${server}`, at),
  text: chatLine(`SERVER ${kind.toUpperCase()}: ${summary}`),
  status: kind,
  server,
  serverChange: kind,
  finding: null,
  nodes: [],
});

const deadlocksEvent = (
  { server, database, count: deadlocks }: EndedDeadlocks,
  time: number,
): WatchEvent => ({
  event: 'deadlocks-ended',
  time: new Date(time).toISOString(),
  id: incidentId(`deadlocks ${server} ${database}`, time),
  text: chatLine(
    `DEADLOCKS ENDED on ${server}: the server has ended ${count(deadlocks, 'deadlock')}${inDatabases([database])}. Run waitgraph report on its log to see why.`,
  ),
  status: 'notice',
  server,
  database,
  count: deadlocks,
  finding: null,
  nodes: [],
});

function outageEvent(
  { event, isLeft, outage: { id, server, openedAt, reason } }: OutageChange,
  time: number,
): WatchEvent {
  const place = `on ${server} after ${duration(time - openedAt)}`;
  const ending = isLeft
    ? `FATE UNKNOWN ${place}: it is no longer watched, because another of the hosts answers.`
    : `RESOLVED ${place}: there is a connection again.`;
  return {
    event,
    time: new Date(time).toISOString(),
    id,
    text: chatLine(event === 'opened' ? `NO CONNECTION to ${server}: ${reason}.` : ending),
    status: 'no-connection',
    server,
    ...(isLeft && { serverChange: 'replaced' }),
    finding: null,
    nodes: [],
  };
}

export function guardEventOf(
  { rule: { action, number }, target, incident, outcome, reason }: Act,
  time: number,
  showQuery: ShowQuery,
): GuardEvent {
  const server = namedServerOf(target.instance);
  const done = action === 'cancel' ? 'CANCELLED' : 'TERMINATED';
  const verb =
    outcome === 'done' ? done : `${outcome === 'dry-run' ? 'WOULD' : 'COULD NOT'} ${action.toUpperCase()}`;
  return {
    event: 'acted',
    time: new Date(time).toISOString(),
    id: incident.id,
    text: chatLine(`${verb} ${nameOf(target)} on ${server}: ${reason}.`),
    server,
    action,
    pid: target.backend.pid,
    outcome,
    rule: number,
    reason,
    nodes: [reportedNode(target, linked(incident.verdict), showQuery)],
  };
}
