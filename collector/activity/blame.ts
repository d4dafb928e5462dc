import { distinct, groupBy, remember } from '../../agent/collections.js';
import { wantedLock } from '../graph/claims.js';
import { nameOf, sessionsOf } from '../graph/describe.js';
import {
  hasWait,
  isGroup,
  ownerOf,
  targetsOf,
  waitersAmong,
  type Node,
  type Waiting,
} from '../graph/node.js';
import { holdersFor, isLockWaiter } from '../graph/queues.js';
import { reachable } from '../graph/reduce.js';
import { listOf } from '../text/words.js';
import type { Finding, LinkedVerdict } from '../verdict/verdict.js';
import { queuedClientsIn, sessionIdOf } from './sessions.js';
import type { Use } from './use.js';

export interface Culprit extends Pick<Use, 'root' | 'rootStatement'> {
  /** Set where it stands for one holder. `isRoot` once a finding names that holder. */
  holder?: { node: Node; isRoot: boolean };
  /** For sessions that take turns: `root` without their statement. */
  sessionGroup?: string;
}

/** How a look's sessions are put into words. */
export interface Naming {
  statementOf(node: Node): string;
  applicationOf(node: Node): string;
  /** Empty, or " on db1:5432" where several servers are watched. */
  placeOf(node: Node): string;
}

/** More than these in one waiter's way are named together, which keeps the work linear. */
const MOST_CULPRITS = 8;
const MANY: Culprit = { root: 'many sessions at once', rootStatement: null };
/** How many moving queues in a row blame is passed through. */
const MOST_QUEUES = 32;

/** Passes the blame for each wait in one verdict along the graph. */
export class Blame {
  private readonly ofSession = new Map<string, Culprit[]>();
  private readonly queueOfSession = new Map<string, Waiting[]>();
  private readonly ofQueue = new Map<Node[], Culprit[]>();
  private readonly sessionGroups = new Map<string, Culprit>();

  constructor(
    verdict: LinkedVerdict,
    private readonly naming: Naming,
  ) {
    const { findings, nodes, instances } = verdict;
    for (const finding of findings)
      if (!finding.paused && finding.kind !== 'contended') this.addFinding(finding);
    const present = new Set(instances);
    const waiters = nodes.filter(hasWait).filter((node) => isLockWaiter(node) && present.has(node.instance));
    for (const queue of groupBy(
      [...waiters, ...queuedClientsIn(verdict)],
      (node) => `${node.instance.server} ${wantedLock(node)?.tag ?? node.wait.object ?? node.id}`,
    ).values())
      for (const node of queue) this.queueOfSession.set(sessionIdOf(node), queue);
  }

  /** Those who share the blame for this session's wait, in equal parts. */
  culpritsOf(node: Node, depth = 0): Culprit[] {
    const session = sessionIdOf(node);
    const queue = this.queueOfSession.get(session);
    return this.ofSession.get(session) ?? (queue && depth < MOST_QUEUES ? this.behind(queue, depth) : []);
  }

  /** The holders of a queue that moves are about to leave, so their pids mean nothing. */
  private behind(queue: Waiting[], depth: number): Culprit[] {
    if (!this.ofQueue.has(queue)) {
      // Queues that are read as they move may seem to form a cycle.
      this.ofQueue.set(queue, []);
      const holders = holdersFor(queue);
      const culprits = distinct(
        holders.flatMap((node) => {
          const further = this.culpritsOf(node, depth + 1);
          if (further.length > 0) return further;
          const sessionGroup = this.sessionGroupOf(node);
          return holders.length > MOST_CULPRITS
            ? sessionGroup
            : { ...sessionGroup, holder: { node, isRoot: false } };
        }),
      );
      this.ofQueue.set(queue, culprits.length > MOST_CULPRITS ? [MANY] : culprits);
    }
    return this.ofQueue.get(queue)!;
  }

  private addFinding({ kind, roots, blocked, suspects }: Finding): void {
    const charge = (nodes: Iterable<Node>, culprit: Culprit): void => {
      for (const session of distinct([...nodes].map(sessionIdOf)))
        remember(this.ofSession, session, () => []).push(culprit);
    };
    if (kind === 'deadlock') {
      const members = sessionsOf(roots).sort((a, b) => a.backend.pid - b.backend.pid);
      const names = members.map((member) => nameOf(member) + this.naming.placeOf(member));
      return charge([...roots, ...blocked], { root: `deadlock of ${listOf(names)}`, rootStatement: null });
    }
    // A suspect is never accused, and whoever waits for it is not passed on to the holders of its lock either.
    for (const node of blocked) remember(this.ofSession, sessionIdOf(node), () => []);
    const unproven = new Set(suspects);
    const accused = this.grouped(roots.filter((root) => !unproven.has(root)));
    if (accused.size === 1 && suspects.length === 0) return charge(blocked, [...accused.keys()][0]!);
    // Roots that share one waiter are one finding, but each answers only for those who are behind it.
    const members = new Set<Node>(blocked);
    const waitersOf = waitersAmong(reachable<Node>(blocked, (waiter) => targetsOf(waiter).filter(isGroup)));
    for (const [culprit, nodes] of accused)
      charge(
        [...reachable(nodes, waitersOf)].filter((node) => members.has(node)),
        culprit,
      );
  }

  /** By session if they are few, or else by group. */
  private grouped(roots: Node[]): Map<Culprit, Node[]> {
    const sessions = groupBy(roots, ownerOf);
    if (sessions.size <= MOST_CULPRITS)
      return new Map([...sessions].map(([owner, nodes]) => [this.single(owner), nodes]));
    const sessionGroups = groupBy(roots, (root) => this.sessionGroupOf(ownerOf(root)));
    return sessionGroups.size <= MOST_CULPRITS ? sessionGroups : new Map([[MANY, roots]]);
  }

  private single(node: Node): Culprit {
    return {
      root: nameOf(node) + this.naming.placeOf(node),
      rootStatement: node.backend?.query ? this.naming.statementOf(node) : null,
      holder: { node, isRoot: true },
    };
  }

  private sessionGroupOf(node: Node): Culprit {
    const { naming } = this;
    const sessionGroup = node.backend && `${naming.applicationOf(node)} sessions${naming.placeOf(node)}`;
    const root = sessionGroup
      ? `${sessionGroup}: ${naming.statementOf(node)}`
      : node.label + naming.placeOf(node);
    return remember(this.sessionGroups, root, () => ({ root, rootStatement: null, sessionGroup }));
  }
}
