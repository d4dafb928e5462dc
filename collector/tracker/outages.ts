import type { Verdict } from '../verdict/plain.js';
import { reasonOf } from '../verdict/reach.js';
import { namedServers } from '../verdict/verdict.js';
import { incidentId } from './incidents.js';
import { Presence, serversInSight } from './presence.js';

/** A named server that does not answer. It is an incident of its own. */
interface Outage {
  readonly id: string;
  readonly server: string;
  readonly openedAt: number;
  /** Why it did not answer at first, with the fix. */
  readonly reason: string;
}

export interface OutageChange {
  event: 'opened' | 'resolved';
  outage: Outage;
  /** For `resolved`: it has not answered, but another of the hosts that were named has. */
  isLeft?: boolean;
}

/** Opens an outage when two looks in a row get no answer, so that one lost connection wakes nobody. */
export class Outages {
  private readonly following = new Map<string, { outage: Outage; presence: Presence }>();
  private failedBefore = new Set<string>();

  next(verdict: Verdict): OutageChange[] {
    const failed = namedServers(verdict).filter(({ failure }) => failure);
    const changes: OutageChange[] = [];
    for (const instance of failed) {
      const { server } = instance;
      let outage = this.following.get(server)?.outage;
      if (!outage && this.failedBefore.has(server)) {
        const openedAt = verdict.takenAt;
        outage = {
          id: incidentId(`outage ${server}`, openedAt),
          server,
          openedAt,
          reason: reasonOf(instance),
        };
        changes.push({ event: 'opened', outage });
      }
      if (outage) this.following.set(server, { outage, presence: new Presence([server]) });
    }
    this.failedBefore = new Set(failed.map(({ server }) => server));

    const inSight = serversInSight(verdict);
    for (const [server, { outage, presence }] of this.following) {
      presence.miss(inSight);
      if (!presence.isOver) continue;
      this.following.delete(server);
      changes.push({
        event: 'resolved',
        outage,
        isLeft: !verdict.instances.some((instance) => instance.server === server),
      });
    }
    return changes;
  }
}
