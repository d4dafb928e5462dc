import { remember } from '../../agent/collections.js';
import { sessionIdOf } from '../activity/sessions.js';
import { ShapeCache } from '../activity/statement-shape.js';
import { applicationOf, evidenceOf, isHeldUp } from '../graph/describe.js';
import { namedServerOf, ownerOf, type Node } from '../graph/node.js';
import { isLockWaiter, subjectOf } from '../graph/queues.js';
import type { EndedDeadlocks } from '../notices/notice.js';
import { idFrom } from '../telemetry/spans.js';
import { count } from '../text/words.js';
import type { Finding, Verdict } from '../verdict/verdict.js';
import { Incidents, type Incident } from '../watch/incidents.js';
import type { Ranking } from './ranking.js';
import { endingOf } from './recorded-endings.js';
import { rootsOf } from './recorded-roots.js';
import { LIMITS, type Ending, type Picture, type Root, type ShowQuery } from './report.js';
import { WaiterTally } from './waiter-tally.js';

export interface RecordedOptions {
  showQuery: ShowQuery;
  draw?: (finding: Finding) => Picture;
}

interface Course {
  id: string;
  openedAt: number;
  tally: WaiterTally;
  worst: Finding;
  /** As each was when it was last a root. */
  roots: Map<string, Root>;
  lastFinding: Finding;
  lastSeenAt: number;
  /** Set while no look shows it. */
  ending?: Ending;
}

/** A server counts a deadlock when its victim next reports statistics, which may be a minute later. */
const COUNTER_DELAY_MILLIS = 90_000;
/** Longer than this, a session that was not charged needs no memory of it. */
const CHARGES_KEPT_MILLIS = 60_000;

/** A queue that fills again this soon is the same incident. */
const REFILL_MILLIS = 10_000;

const courseKeyOf = ({ id, finding }: Incident): string => (finding.queue ? finding.key : id);

const RANKS = { contended: 0, blocked: 1, orphaned: 2, deadlock: 3 };
const isNoMilder = (a: Finding, b: Finding): boolean =>
  (RANKS[a.kind] - RANKS[b.kind] || a.blocked.length - b.blocked.length) >= 0;

/** Follows the incidents in an unbroken run of verdicts, and charges each with the waiting that it caused. */
export class RecordedIncidents {
  private readonly incidents = new Incidents();
  private readonly courses = new Map<string, Course>();
  private readonly shapes = new ShapeCache();
  /** So that no session's time is charged twice, though it may be in two findings or pass from one to another. */
  private readonly chargedUntil = new Map<string, number>();
  private seenDeadlocks: number[] = [];
  private lastAt: number | undefined;

  /** Waiting before `from` is not charged. */
  constructor(
    private readonly ranking: Ranking,
    private readonly from: number,
    private readonly options: RecordedOptions,
  ) {}

  next(verdict: Verdict): void {
    this.incidents.next(verdict);
    this.shapes.nextLook();
    const open = new Map(this.incidents.open.map((incident) => [courseKeyOf(incident), incident]));
    for (const [key, incident] of open)
      if (incident.verdict === verdict && !incident.finding.paused) this.follow(key, incident, verdict);
    for (const [key, course] of this.courses) {
      if (course.lastSeenAt === verdict.takenAt || this.followQueue(course, verdict)) continue;
      course.ending ??= endingOf(course.lastFinding, verdict);
      const mayRefill = course.lastFinding.queue && verdict.takenAt - course.lastSeenAt < REFILL_MILLIS;
      if (!open.has(key) && !mayRefill) this.close(key, course);
    }
    for (const ended of verdict.endedDeadlocks) this.countDeadlocks(ended);
    this.lastAt = verdict.takenAt;
    // It is in the order of last use.
    for (const [session, until] of this.chargedUntil) {
      if (until > verdict.takenAt - CHARGES_KEPT_MILLIS) break;
      this.chargedUntil.delete(session);
    }
  }

  /** `text` says why those that are still going on are not followed further. */
  finish(text: string): void {
    for (const [key, course] of this.courses) {
      course.ending ??= { kind: 'ongoing', text };
      this.close(key, course);
    }
  }

  private follow(key: string, { id, openedAt, finding }: Incident, { takenAt }: Verdict): void {
    const course = remember(this.courses, key, (): Course => ({
      id,
      openedAt,
      lastSeenAt: takenAt,
      tally: new WaiterTally(),
      worst: finding,
      roots: new Map(),
      lastFinding: finding,
    }));
    if (finding.kind === 'deadlock' && (course.tally.sessions === 0 || course.worst.kind !== 'deadlock'))
      this.seenDeadlocks.push(takenAt);
    if (finding.roots[0]?.id !== course.lastFinding.roots[0]?.id) this.keepRoots(course);
    if (isNoMilder(finding, course.worst)) course.worst = finding;
    Object.assign(course, { lastFinding: finding, lastSeenAt: takenAt, ending: undefined });
    for (const nodes of [finding.roots, finding.blocked])
      for (const node of nodes) if (isHeldUp(node)) this.charge(course, node, takenAt);
  }

  /** A queue that moves is a finding only while its waits are long, but it costs for as long as anyone is in it. */
  private followQueue(course: Course, { nodes, takenAt }: Verdict): boolean {
    const { queue, blocked } = course.lastFinding;
    if (!queue) return false;
    const placeOf = ({ instance, backend }: Node): string =>
      `${namedServerOf(instance)} ${backend?.database}`;
    const waiters = nodes.filter(
      (node) =>
        isLockWaiter(node) &&
        placeOf(node) === placeOf(blocked[0]!) &&
        subjectOf(node)?.name === queue.object,
    );
    if (waiters.length < 2) return false;
    for (const node of waiters) this.charge(course, node, takenAt);
    Object.assign(course, { lastSeenAt: takenAt, ending: undefined });
    return true;
  }

  private keepRoots({ roots, lastFinding }: Course): void {
    for (const root of rootsOf(lastFinding, this.options.showQuery))
      if (roots.has(root.name) || roots.size < LIMITS.roots) roots.set(root.name, root);
  }

  /** A look stands for the time since the one before, and the first sight of a wait for all of it so far. */
  private charge({ tally, lastFinding }: Course, node: Node, now: number): void {
    const session = sessionIdOf(node);
    const charged = this.chargedUntil.get(session) ?? -Infinity;
    if (charged >= now) return;
    this.chargedUntil.delete(session);
    this.chargedUntil.set(session, now);
    const { waitedMillis, timing, what, kind } = node.wait!;
    const began = timing === 'up to' && !lastFinding.queue ? now : now - (waitedMillis ?? 0);
    const { pid = null, query = null } = ownerOf(node).backend ?? node.backend ?? {};
    tally.add({
      from: Math.max(this.from, charged, Math.min(began, this.lastAt ?? now)),
      until: now,
      session,
      pid,
      application: applicationOf(ownerOf(node)) || null,
      query,
      shape: this.shapes.of(query ?? ''),
      waitsFor:
        lastFinding.queue?.object ??
        (kind === 'lock'
          ? rowsOr(node, what)
          : evidenceOf(node) === 'inferred'
            ? `${what} (inferred)`
            : what),
      waitedMillis: waitedMillis ?? 0,
    });
  }

  private close(key: string, course: Course): void {
    this.courses.delete(key);
    // Its waiters were all charged to another.
    if (course.tally.sessions === 0 && course.worst.kind !== 'deadlock') return;
    const { id, openedAt, tally, worst } = course;
    const { showQuery, draw } = this.options;
    this.keepRoots(course);
    const first = rootsOf(worst, showQuery);
    const others = [...course.roots.values()].filter(({ name }) => !first.some((root) => root.name === name));
    this.ranking.add(
      {
        id,
        kind: worst.kind,
        source: 'recording',
        server: namedServerOf((worst.roots[0] ?? worst.blocked[0]!).instance),
        summary: worst.summary,
        from: Math.min(tally.from, openedAt),
        until: Math.max(tally.until, openedAt),
        sessionMillis: tally.sessionMillis,
        sessions: tally.sessions,
        roots: [...first, ...others].slice(0, LIMITS.roots),
        holding: (worst.queue?.holding ?? []).map(({ application, statement }) => ({
          application,
          statement,
        })),
        blocked: [...tally.waiters(showQuery).values()],
        ending: course.ending!,
        prevention: worst.prevention,
      },
      draw && (() => draw(worst)),
    );
  }

  /** Those that came and went between two looks. */
  private countDeadlocks({ server, database, count: ended, at }: EndedDeadlocks): void {
    this.seenDeadlocks = this.seenDeadlocks.filter((seenAt) => seenAt > at - COUNTER_DELAY_MILLIS);
    const unseen = ended - this.seenDeadlocks.splice(0, ended).length;
    if (unseen === 0) return;
    this.ranking.add({
      id: idFrom(`${server} ${database} ${at}`, 12),
      kind: 'deadlock',
      source: 'recording',
      server,
      summary: `The server counted ${count(unseen, 'deadlock')} in database ${database} that no look saw.`,
      from: at,
      until: at,
      sessionMillis: 0,
      sessions: 0,
      roots: [],
      holding: [],
      blocked: [],
      ending: { kind: 'deadlock-broken', text: "The server ended it. The server's log has the statements." },
      prevention: null,
    });
  }
}

/** The transaction that a row's waiter waits for changes at each turn. */
function rowsOr(node: Node, what: string): string {
  const subject = subjectOf(node);
  return subject?.kind === 'rows' ? subject.name : what;
}
