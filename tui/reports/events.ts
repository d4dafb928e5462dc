import { statusOfFinding } from '../../collector/verdict/status.js';
import { asPast } from '../../collector/verdict/verdict.js';
import type { IncidentChange } from '../../collector/watch/incidents.js';
import { printable } from '../rows/printable.js';
import type { WatchEvent } from './json-types.js';
import { reportedFinding, reportedNode, type ShowQuery } from './json.js';

/** `time` is that of the verdict that brought the change. */
export function eventOf({ event, incident }: IncidentChange, time: number, showQuery: ShowQuery): WatchEvent {
  const { id, verdict } = incident;
  const isOver = event === 'resolved';
  const finding = isOver
    ? asPast({ ...verdict, findings: [incident.finding] }).findings[0]!
    : incident.finding;
  return {
    event,
    time: new Date(time).toISOString(),
    id,
    text: printable(`${(isOver ? event : statusOfFinding(finding)).toUpperCase()} ${finding.summary}`),
    finding: reportedFinding(finding, verdict),
    nodes: [...finding.roots, ...finding.blocked].map((node) => reportedNode(node, verdict, showQuery)),
  };
}
