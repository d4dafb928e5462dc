import { createHash } from 'node:crypto';
import { distinct } from '../../agent/collections.js';
import { namedServerOf } from '../graph/node.js';
import type { ServerChange } from '../notices/notice.js';
import { linked, type PlainFinding, type Verdict } from '../verdict/plain.js';
import { statusOfFinding } from '../verdict/status.js';
import { headOf, isSerious, type Finding, type Status } from '../verdict/verdict.js';
import { LOOKS_TO_BELIEVE, Presence, serversInSight } from './presence.js';

/** One finding, followed from verdict to verdict. It holds on to a verdict, so copy what must outlast it. */
export interface Incident {
  /** The same looks give the same ids, live or recorded. */
  readonly id: string;
  readonly openedAt: number;
  /** The named server of its first root, or of its first waiter. */
  readonly server: string;
  /** As it was last seen, with the verdict that it was in. */
  readonly finding: PlainFinding;
  readonly verdict: Verdict;
}

export const findingOf = ({ finding, verdict }: Pick<Incident, 'finding' | 'verdict'>): Finding =>
  linked(verdict).findings[verdict.findings.indexOf(finding)]!;

export interface IncidentChange {
  event: 'opened' | 'changed' | 'resolved';
  incident: Incident;
  /** It is new, or its severity is: more has happened than a change of roots. */
  isNewSeverity: boolean;
  /** For `resolved`: it was not seen to end, but its server is gone. */
  lostTo?: ServerChange;
}

/** What has last been announced of an incident. */
interface Announced {
  severity: Status;
  urgency: number;
  roots: string[];
}

interface OpenIncident {
  latest: Incident;
  finding: Finding;
  presence: Presence;
  announced: Announced;
  /** For how many verdicts it has been milder than announced. */
  milderFor: number;
}

const rootIds = ({ roots }: Finding): string[] => roots.map(({ id }) => id);

const announce = (finding: Finding): Announced => ({
  severity: statusOfFinding(finding),
  urgency: finding.kind === 'deadlock' ? 2 : Number(finding.stuck),
  roots: rootIds(finding),
});

const serversOf = ({ roots, blocked }: Finding): string[] =>
  distinct(roots.concat(blocked).map(({ instance }) => instance)).flatMap((one) => [
    one.server,
    namedServerOf(one),
  ]);

const presenceOf = (finding: Finding): Presence => new Presence(serversOf(finding));

/** With no connection, process titles show who waits for a lock, and not for whom. */
const isGlimpse = ({ roots }: Finding): boolean =>
  roots.length > 0 && roots.every(({ kind, instance }) => kind === 'unknown' && instance.source === 'titles');

/** A glimpse and a whole finding are the same incident if they have a waiter in common. */
const waiterIds = (finding: Finding, ofGlimpse: boolean): string[] =>
  [...finding.roots, ...finding.blocked].map(({ id }) => `${ofGlimpse} ${id}`);

/** The names that a finding goes by, and those under which an incident may be found by it. The first that fit count. */
const NAMINGS: { ofFinding: (finding: Finding) => string[]; ofIncident?: (last: Finding) => string[] }[] = [
  { ofFinding: ({ key }) => [key] },
  { ofFinding: rootIds },
  {
    ofFinding: (finding) => waiterIds(finding, isGlimpse(finding)),
    ofIncident: (last) => waiterIds(last, !isGlimpse(last)),
  },
];

export const incidentId = (key: string, openedAt: number): string =>
  createHash('sha256').update(`${key} ${openedAt}`).digest('hex').slice(0, 12);

/** Decides when an incident opens, changes and resolves. */
export class Incidents {
  private readonly following = new Set<OpenIncident>();

  /** Oldest first. */
  get open(): Incident[] {
    return [...this.following].map(({ latest }) => latest);
  }

  /** `drafts` are the verdict's findings as the judge has them. */
  next(verdict: Verdict, drafts: Finding[]): IncidentChange[] {
    const changes = verdict.serverChanges.flatMap((change) => this.loseTo(change));
    const sightings = new Map(drafts.map((finding, index) => [finding, verdict.findings[index]!]));
    for (const finding of sightings.keys()) if (this.knowsMoreThan(finding)) sightings.delete(finding);
    const known = this.match([...sightings.keys()]);
    changes.push(...this.resolveAllBut(new Set(known.values()), verdict));
    for (const [finding, plainFinding] of sightings) {
      const incident = known.get(finding);
      const { id = incidentId(finding.key, verdict.takenAt), openedAt = verdict.takenAt } =
        incident?.latest ?? {};
      const server = namedServerOf(headOf(finding).instance);
      const latest = { id, openedAt, server, finding: plainFinding, verdict };
      const change = incident ? follow(incident, finding, latest) : this.begin(finding, latest);
      if (change) changes.push(change);
    }
    return changes;
  }

  /** Sessions outlive a promotion. */
  private loseTo(change: ServerChange): IncidentChange[] {
    if (change.kind === 'promoted') return [];
    const lost = [...this.following].filter(({ finding }) =>
      serversOf(finding).includes(change.formerServer),
    );
    for (const incident of lost) this.following.delete(incident);
    return lost.map(({ latest }) => ({
      event: 'resolved',
      incident: latest,
      isNewSeverity: false,
      lostTo: change,
    }));
  }

  /** A glimpse adds nothing to an incident that was serious when its server stopped answering. */
  private knowsMoreThan(glimpse: Finding): boolean {
    if (!isGlimpse(glimpse)) return false;
    const isOnItsServer = (finding: Finding): boolean =>
      glimpse.roots.every(({ instance }) => serversOf(finding).includes(instance.server));
    return [...this.following].some(
      ({ finding }) => isSerious(finding) && !isGlimpse(finding) && isOnItsServer(finding),
    );
  }

  /** Each incident goes to one finding at most. */
  private match(findings: Finding[]): Map<Finding, OpenIncident> {
    const matches = new Map<Finding, OpenIncident>();
    const unmatched = new Set(this.following);
    for (const { ofFinding, ofIncident = ofFinding } of NAMINGS) {
      if (unmatched.size === 0) break;
      const byName = new Map(
        [...unmatched].flatMap((incident) => ofIncident(incident.finding).map((name) => [name, incident])),
      );
      for (const finding of findings.filter((each) => !matches.has(each))) {
        const incident = ofFinding(finding)
          .map((name) => byName.get(name))
          .find((candidate) => candidate && unmatched.has(candidate));
        if (!incident) continue;
        matches.set(finding, incident);
        unmatched.delete(incident);
      }
    }
    return matches;
  }

  private resolveAllBut(seen: Set<OpenIncident>, verdict: Verdict): IncidentChange[] {
    if (seen.size === this.following.size) return [];
    const inSight = serversInSight(verdict);
    const roots = new Set(verdict.findings.flatMap((finding) => finding.roots));
    const changes: IncidentChange[] = [];
    for (const incident of this.following) {
      if (seen.has(incident)) continue;
      // One that has merged into another is not over while a root of its own is still in the way.
      if (rootIds(incident.finding).some((id) => roots.has(id)))
        incident.presence = presenceOf(incident.finding);
      else incident.presence.miss(inSight);
      if (!incident.presence.isOver) continue;
      this.following.delete(incident);
      changes.push({ event: 'resolved', incident: incident.latest, isNewSeverity: false });
    }
    return changes;
  }

  private begin(finding: Finding, latest: Incident): IncidentChange {
    this.following.add({
      latest,
      finding,
      presence: presenceOf(finding),
      announced: announce(finding),
      milderFor: 0,
    });
    return { event: 'opened', incident: latest, isNewSeverity: true };
  }
}

/** A turn for the worse counts at once. One for the better may be a torn read, so it must last. */
function follow(incident: OpenIncident, finding: Finding, latest: Incident): IncidentChange | undefined {
  Object.assign(incident, { finding, latest, presence: presenceOf(finding) });
  const [before, now] = [incident.announced, announce(finding)];
  const isNewSeverity = now.severity !== before.severity;
  const knownRoots = new Set(before.roots);
  const isWorse = now.urgency > before.urgency || now.roots.some((id) => !knownRoots.has(id));
  incident.milderFor = isNewSeverity || now.roots.length < before.roots.length ? incident.milderFor + 1 : 0;
  if (!isWorse && incident.milderFor < LOOKS_TO_BELIEVE) return undefined;
  Object.assign(incident, { announced: now, milderFor: 0 });
  return { event: 'changed', incident: latest, isNewSeverity };
}
