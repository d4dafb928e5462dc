import { remember } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import { overlapMillis } from '../activity/stretches.js';

/** So that no session's time is charged twice, though it may be in two findings or two recordings. */
export class ChargedTime {
  private readonly bySession = new Map<string, Stretch[]>();

  /** The part of a session's waiting that has not been charged yet, and now is. */
  charge(session: string, { from, until }: Stretch): Stretch | undefined {
    const stretches = remember(this.bySession, session, () => []);
    const last = stretches.at(-1);
    if (last && last.until >= until) return undefined;
    const part = { from: Math.max(from, last?.until ?? from), until };
    if (last?.until === part.from) last.until = until;
    else stretches.push({ ...part });
    return part;
  }

  /** How much of this stretch of a session's time is in some incident. */
  millisIn(session: string, stretch: Stretch): number {
    return (this.bySession.get(session) ?? []).reduce((sum, other) => sum + overlapMillis(stretch, other), 0);
  }

  /** Forgets the charges from before this time. */
  settle(time: number): void {
    for (const [session, stretches] of this.bySession) {
      while ((stretches[0]?.until ?? Infinity) < time) stretches.shift();
      if (stretches.length === 0) this.bySession.delete(session);
    }
  }
}
