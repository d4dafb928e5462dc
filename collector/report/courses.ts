import { remember } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import { sessionIdOf } from '../activity/sessions.js';
import type { WaiterTally } from '../activity/waiter-tally.js';
import { isHeldUp } from '../graph/describe.js';
import type { ShowQuery } from '../text/redact.js';
import { count } from '../text/words.js';
import type { Finding } from '../verdict/verdict.js';
import type { KnownDeadlock } from './counted-deadlocks.js';
import type { LogOverlap } from './log-overlap.js';
import { rootsOf } from './recorded-roots.js';
import { LIMITS, type Ending, type Picture, type Root } from './report.js';
import type { Addresses, Server } from './servers.js';

export interface RecordedOptions {
  showQuery: ShowQuery;
  draw?: (finding: Finding) => Picture;
}

/** One incident, as far as the recordings have shown it. */
export interface Course {
  id: string;
  server: Server;
  openedAt: number;
  lastSeenAt: number;
  /** The first look without it. */
  goneAt: number;
  /** What another recording would know it by: its roots' transactions, or its queue. */
  names: string[];
  /** How many recordings are following it. */
  followers: number;
  tally: WaiterTally;
  worst: Finding;
  worstSeenBy: Addresses;
  /** As each was when it was last a root. */
  roots: Map<string, Root>;
  /** Some of its waiting was before the first look. */
  beganUnseen: boolean;
  /** `statements` are those of its members, where the server's own detector can end it. */
  deadlock?: KnownDeadlock & { pids: number[]; statements: string[] };
  /** Set while no look shows it. */
  ending?: Ending;
}

/** What a log has later than this after the last sight of an incident is taken for another. */
const UNSEEN_MILLIS = 60_000;

/** The incidents that any recording is following, or broke off in. Recordings that saw the same one share it. */
export class Courses {
  /** Whether some incident's waits are older than its cost. */
  hasOlderWaits = false;
  private readonly open = new Set<Course>();
  /** So that no session's time is charged twice, though it may be in two findings or two recordings. */
  private readonly charged = new Map<string, Stretch[]>();

  constructor(
    private readonly overlap: LogOverlap,
    private readonly options: RecordedOptions,
  ) {}

  find(fits: (course: Course) => boolean): Course | undefined {
    return [...this.open].findLast(fits);
  }

  join(course: Course): void {
    course.followers++;
    this.open.add(course);
  }

  /** One that was still going on is kept, since a later recording may show more of it. */
  leave(course: Course): void {
    if (--course.followers === 0 && course.ending?.kind !== 'ongoing') this.close(course);
  }

  /** The part of a session's waiting that has not been charged yet, and now is. */
  charge(session: string, { from, until }: Stretch): Stretch | undefined {
    const stretches = remember(this.charged, session, () => []);
    const last = stretches.at(-1);
    if (last && last.until >= until) return undefined;
    const part = { from: Math.max(from, last?.until ?? from), until };
    if (last?.until === part.from) last.until = until;
    else stretches.push({ ...part });
    return part;
  }

  /** How much of this stretch of a session's time is in some incident. */
  chargedMillis(session: string, { from, until }: Stretch): number {
    return (this.charged.get(session) ?? []).reduce(
      (sum, other) => sum + Math.max(0, Math.min(until, other.until) - Math.max(from, other.from)),
      0,
    );
  }

  /** Forgets the charges from before this time. */
  settle(time: number): void {
    for (const [session, stretches] of this.charged) {
      while ((stretches[0]?.until ?? Infinity) < time) stretches.shift();
      if (stretches.length === 0) this.charged.delete(session);
    }
  }

  finish(): void {
    for (const course of this.open) this.close(course);
  }

  private close(course: Course): void {
    this.open.delete(course);
    const { id, server, openedAt, lastSeenAt, goneAt, tally, worst, deadlock, beganUnseen, ending } = course;
    // Its waiters were all charged to another.
    if (!ending || (tally.sessions === 0 && !deadlock)) return;
    const { showQuery, draw } = this.options;
    const roots = rootsOf(worst, course.worstSeenBy, showQuery);
    for (const [key, root] of course.roots) if (!roots.has(key)) roots.set(key, root);
    const atWorst = new Set([...worst.roots, ...worst.blocked].filter(isHeldUp).map(sessionIdOf)).size;
    const inAll =
      tally.sessions > atWorst
        ? ` That is at one moment; ${count(tally.sessions, 'session')} waited in all.`
        : '';
    this.hasOlderWaits ||= beganUnseen;
    this.overlap.addRecorded(
      {
        id,
        kind: worst.kind,
        source: 'recording',
        server: server.name,
        summary: worst.summary + inAll,
        from: Math.min(tally.from, openedAt),
        until: Math.max(tally.until, openedAt),
        sessionMillis: tally.sessionMillis,
        sessions: tally.sessions,
        roots: [...roots.values()].slice(0, LIMITS.roots),
        holding: (worst.queue?.holding ?? []).map(({ application, statement }) => ({
          application,
          statement,
        })),
        blocked: [...tally.waiters(showQuery).values()],
        ending,
        prevention: worst.prevention,
      },
      {
        server,
        goneAt: Math.min(goneAt, lastSeenAt + UNSEEN_MILLIS),
        deadlock,
        isCut: beganUnseen || ending.kind === 'ongoing',
      },
      draw && (() => draw(worst)),
    );
  }
}
