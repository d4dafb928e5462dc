import { namedServerOf } from '../graph/node.js';
import { recent, type ServerChange } from '../notices/notice.js';
import { statusOfFinding } from '../verdict/status.js';
import { isSerious, type Finding, type Status, type LinkedVerdict } from '../verdict/verdict.js';
import { Incidents, type Incident, type IncidentChange } from './incidents.js';
import { Outages, type OutageChange } from './outages.js';

export type Alert =
  Pick<IncidentChange, 'event' | 'incident' | 'lostTo'> | OutageChange | { change: ServerChange };

/** The named server of its first root, or of its first waiter. */
export const serverOf = ({ roots, blocked }: Finding): string =>
  namedServerOf((roots[0] ?? blocked[0]!).instance);

const rootsOf = ({ roots }: Finding): string =>
  roots
    .map(({ id }) => id)
    .sort()
    .join();

/** What someone on call hears of: the incidents that have become serious, and the servers that change or do not answer. */
export class Alerts {
  readonly incidents = new Incidents();
  private readonly outages = new Outages();
  private readonly told = new Map<Incident, { status: Status; roots: string }>();
  private toldChanges: ServerChange[] = [];

  /** The open incidents that have been told of, each with the status that it was last told with. */
  get raised(): { incident: Incident; status: Status }[] {
    return [...this.told].map(([incident, { status }]) => ({ incident, status }));
  }

  next(verdict: LinkedVerdict): Alert[] {
    const alerts: Alert[] = [...this.newChanges(verdict), ...this.outages.next(verdict)];
    for (const { event, incident, lostTo } of this.incidents.next(verdict)) {
      if (event !== 'resolved') alerts.push(...(isSerious(incident.finding) ? this.tell(incident) : []));
      else if (this.told.delete(incident)) alerts.push({ event, incident, lostTo });
    }
    return alerts;
  }

  /** Opens an incident that is not serious yet, because something has been done about it. */
  raise(incident: Incident): Alert[] {
    return this.told.has(incident) ? [] : this.tell(incident);
  }

  /** A balancer may lead each look to another of the same few servers. */
  private newChanges({ serverChanges, takenAt }: LinkedVerdict): Alert[] {
    const told = recent(this.toldChanges, takenAt);
    const changes = serverChanges.filter(
      ({ kind, identity }) =>
        kind !== 'replaced' || !told.some((other) => other.kind === kind && other.identity === identity),
    );
    this.toldChanges = [...told, ...changes];
    return changes.map((change) => ({ change }));
  }

  private tell(incident: Incident): Alert[] {
    const before = this.told.get(incident);
    const now = { status: statusOfFinding(incident.finding), roots: rootsOf(incident.finding) };
    if (before?.status === now.status && before.roots === now.roots) return [];
    this.told.set(incident, now);
    return [{ event: before ? 'changed' : 'opened', incident }];
  }
}
