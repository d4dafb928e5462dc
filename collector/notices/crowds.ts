import { groupBy } from '../../agent/collections.js';
import type { Backend } from '../../agent/observation/types.js';
import type { Process } from '../graph/node.js';

const FEWEST_SESSIONS = 5;

/** More than half of a server's active sessions, in one wait in one look. */
interface Crowd {
  key: string;
  event: string;
  nodes: [Process, ...Process[]];
  active: number;
}

/** One flush of WAL frees all who wait for it, and a look may fall on that moment. So two looks of three decide. */
export class CrowdMemory {
  /** There are only two looks, and they disagree. */
  isInDoubt = false;
  private lastTwoLooks: string[][] | undefined;

  next(sessions: Process[]): Crowd[] {
    const [now, before] = [crowdsIn(sessions, 'backend'), crowdsIn(sessions, 'earlier')];
    const past = this.lastTwoLooks ?? [keysOf(before)];
    const timesSeen = ({ key }: Crowd): number => past.filter((keys) => keys.includes(key)).length;
    const present = now.filter((crowd) => keysOf(before).includes(crowd.key) || timesSeen(crowd) > 0);
    const missed = before.filter((crowd) => !keysOf(now).includes(crowd.key) && timesSeen(crowd) === 2);
    this.isInDoubt = !this.lastTwoLooks && present.length < Math.max(now.length, before.length);
    this.lastTwoLooks = [...past.slice(-1), keysOf(now)];
    return [...present, ...missed];
  }
}

const keysOf = (crowds: Crowd[]): string[] => crowds.map(({ key }) => key);

const eventOf = (backend: Backend | undefined): string | undefined =>
  backend?.waitEvent ? `${backend.waitEvent.type}/${backend.waitEvent.name}` : undefined;

/** Locks have findings of their own, and a busy server always has sessions that wait for their client's next message. */
function crowdsIn(sessions: Process[], look: 'backend' | 'earlier'): Crowd[] {
  const allActive = sessions.filter((node) => node[look]?.state === 'active');
  return [...groupBy(allActive, ({ instance }) => instance.server)].flatMap(([server, active]) =>
    [...groupBy(active, (node) => eventOf(node[look]))].flatMap(([event, nodes]) => {
      if (nodes.length < FEWEST_SESSIONS || nodes.length * 2 <= active.length) return [];
      if (!event || /^(Lock|Client)\//.test(event)) return [];
      // The work of such sessions is on other nodes, and is nothing that they have in common.
      if (nodes.some((node) => node.event === 'worker')) return [];
      return { key: `${server} ${event}`, event, nodes, active: active.length };
    }),
  );
}
