import type { Instance, Look } from '../../agent/observation/types.js';
import { isNamedServer } from '../graph/node.js';
import type { ServerChange } from '../notices/notice.js';
import { duration } from '../text/words.js';

/** What a restart leaves as it was. */
const MARKS = ['server', 'address', 'port', 'systemId'] as const;

/** A server as it last answered. */
interface Sighting extends Pick<Instance, (typeof MARKS)[number] | 'clock' | 'isStandby'> {
  identity: string;
  /** It starts again only after a crash, which the postmaster outlives. */
  checkpointerStartedAt: number | undefined;
}

function sightingOf(instance: Instance): Sighting | undefined {
  const { server, address, port, systemId, clock, isStandby, identity, backends } = instance;
  if (!identity) return undefined;
  const checkpointerStartedAt = backends.find(({ type }) => type === 'checkpointer')?.startedAt ?? undefined;
  return { server, address, port, systemId, clock, isStandby, identity, checkpointerStartedAt };
}

const startOf = ({ identity }: Sighting): number => parseInt(identity) / 1000;
const differ = <T>(a: T | undefined, b: T | undefined): boolean =>
  a !== undefined && b !== undefined && a !== b;
const roleOf = ({ isStandby }: Sighting): string =>
  isStandby === undefined ? 'one' : isStandby ? 'a standby' : 'a primary';

/** One that was running while the other still answered cannot be that one, restarted. */
const isAnother = (before: Sighting, now: Sighting): boolean =>
  startOf(now) <= before.clock || MARKS.some((key) => differ(before[key], now[key]));

function changeBetween(before: Sighting, now: Sighting): Pick<ServerChange, 'kind' | 'summary'> | undefined {
  const { server } = now;
  const hasNewRole = differ(before.isStandby, now.isStandby);
  const ended = `which ended all its sessions${hasNewRole ? `, and is now ${roleOf(now)}` : ''}.`;
  if (before.identity === now.identity) {
    if (differ(before.checkpointerStartedAt, now.checkpointerStartedAt))
      return { kind: 'restarted', summary: `${server} restarted after a crash, ${ended}` };
    return hasNewRole
      ? { kind: 'promoted', summary: `${server} was promoted, and is now a primary.` }
      : undefined;
  }
  if (!isAnother(before, now)) return { kind: 'restarted', summary: `${server} was restarted, ${ended}` };
  const where = server === before.server ? `at ${server}` : `at ${server} in place of ${before.server}`;
  const which = `${roleOf(now)} that has been up for ${duration(Math.max(0, now.clock - startOf(now)))}`;
  return {
    kind: 'replaced',
    summary: `Another server now answers ${where}: ${which}. What became of the one before is not known.`,
  };
}

/** Remembers which server answered at each address, also through an outage. */
export class ServerMemory {
  private sightings = new Map<string, Sighting | undefined>();
  private named: string[] = [];

  next({ instances, takenAt }: Look): ServerChange[] {
    const named = instances.filter(isNamedServer).map(({ server }) => server);
    // A server that is named with several hosts is listed under the one that answers.
    const left = this.named.filter((server) => !named.includes(server));
    const earlier = this.sightings;
    [this.named, this.sightings] = [named, new Map<string, Sighting | undefined>()];
    return instances.flatMap((instance) => {
      const { server } = instance;
      const hasMoved = !earlier.has(server) && named.includes(server);
      const [before, now] = [earlier.get((hasMoved && left.shift()) || server), sightingOf(instance)];
      this.sightings.set(server, now ?? before);
      const change = before && now && changeBetween(before, now);
      return change
        ? { ...change, server, formerServer: before.server, identity: now.identity, at: takenAt }
        : [];
    });
  }
}
