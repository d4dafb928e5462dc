import { groupBy } from '../../agent/collections.js';
import { wantedLock } from '../graph/claims.js';
import { hasWait, isProcess, type Node, type Waiting } from '../graph/node.js';
import type { Monitor } from '../watch/monitor.js';

const placeOf = (node: Node): string => `${node.instance.server} ${wantedLock(node)?.tag}`;
const waitKey = (node: Waiting): string =>
  `${node.id} ${node.wait.signature} ${wantedLock(node)?.waitStartedAt}`;

/**
 * With two migrations in one queue, the lock table does not show who is behind which. A verdict needs only the root,
 * so it guesses. The guard may not: it asks the server, once for each wait.
 */
export class QueueOrder {
  private answers = new Map<string, string[]>();

  constructor(private readonly monitor: Pick<Monitor, 'askBlockers'>) {}

  /** For each waiter that has been asked about, those ahead of it. It asks only in queues where someone `isWanted`. */
  async next(
    nodes: Node[],
    isWanted: (node: Node) => boolean,
    leastMillis: number,
  ): Promise<Map<Node, Node[]>> {
    const queued = new Map(
      nodes
        .filter(isProcess)
        .filter(hasWait)
        .filter(({ wait }) => wait.queue && !wait.passing)
        .map((node) => [waitKey(node), node]),
    );
    this.answers = new Map([...this.answers].filter(([key]) => queued.has(key)));
    const places = new Set([...queued.values()].filter(isWanted).map(placeOf));
    const doubts = [...queued]
      .filter(
        ([key, { wait }]) =>
          !this.answers.has(key) && !wait.queue?.certain && (wait.waitedMillis ?? 0) >= leastMillis,
      )
      .map(([, node]) => node)
      .filter((node) => places.has(placeOf(node)))
      .sort((a, b) => (b.wait.waitedMillis ?? 0) - (a.wait.waitedMillis ?? 0));

    for (const [instance, doubtful] of groupBy(doubts, (node) => node.instance)) {
      const blockers = await this.monitor.askBlockers(instance, doubtful).catch(() => undefined);
      const keyOfPid = new Map(
        [...queued]
          .filter(([, node]) => node.instance === instance)
          .map(([key, node]) => [node.backend.pid, key]),
      );
      for (const node of doubtful) {
        const pids = blockers?.[node.backend.pid];
        if (pids)
          this.answers.set(
            waitKey(node),
            pids.flatMap((pid) => keyOfPid.get(pid) ?? []),
          );
      }
    }
    return new Map(
      [...this.answers].map(([key, ahead]) => [
        queued.get(key)!,
        ahead.flatMap((other) => queued.get(other) ?? []),
      ]),
    );
  }
}
