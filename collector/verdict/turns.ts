/** At each turn of a row, all its waiters wake for a moment. A look that falls on that moment neither ends nor shortens their queue. */
import { wantedLock } from '../graph/claims.js';
import { isProcess, type Node } from '../graph/node.js';
import { hadWaited, hasStatementOf } from '../graph/queues.js';
import { inSameStatement, markAsHavingWaited, type WaitGraph } from '../graph/wait-graph.js';
import type { Finding } from './verdict.js';

/** With more of a queue awake than this, a look has fallen on a turn. */
const AWAKE_SHARE = 0.1;
/** On a busy host a turn is slow, and several looks running may fall on one. */
const MOST_LOOKS_AT_TURNS = 3;

/** One that has been woken shows its wait event until it gets to run, and may then wait for the lock table. */
const showsLock = ({ backend }: Node): boolean => /^(LW)?Lock$/.test(backend?.waitEvent?.type ?? '');

/** As a waiter is when it has been woken, and is about to ask again. */
export const isAwake = (node: Node): boolean =>
  inSameStatement(node) &&
  node.backend?.state === 'active' &&
  !wantedLock(node) &&
  (!node.backend.waitEvent || showsLock(node));

const asTheyAreNow = (graph: WaitGraph, nodes: Node[]): Node[] =>
  nodes.flatMap(({ id }) => graph.node(id) ?? []);

const isMuchOf = (queue: Node[], sessions: number): boolean =>
  sessions > Math.max(1, AWAKE_SHARE * queue.length);

function isAtTurn(graph: WaitGraph, { key, blocked, paused }: Finding, present: Finding[]): boolean {
  const members = asTheyAreNow(graph, blocked);
  // Those who were let go to work seem awake too, for as long as they work.
  if (paused && !members.some(showsLock)) return false;
  const rest = present.find((finding) => finding.key === key);
  if (!rest) {
    const shown = new Set<Node>(present.flatMap((finding) => finding.blocked));
    return members.some(isAwake) && !members.some((node) => shown.has(node));
  }
  const isBackAndAwake = (node: Node): boolean =>
    isProcess(node) && showsLock(node) && !wantedLock(node) && hasStatementOf(node, rest.blocked[0]!);
  return (
    isMuchOf(blocked, blocked.length - rest.blocked.length) &&
    isMuchOf(blocked, members.filter((node) => isAwake(node) || isBackAndAwake(node)).length)
  );
}

export class TurnMemory {
  /** Those of a contended queue whom the last look found awake. */
  private awake: Node[] = [];
  /** For how many looks running each queue has been held over, by its finding's key. */
  private heldOver = new Map<string, number>();

  /** Whoever was awake at a turn, and is back in line, has not left its queue and is no newcomer to it. */
  bridge(graph: WaitGraph, last: Finding[]): void {
    for (const node of asTheyAreNow(graph, this.awake)) {
      const lock = wantedLock(node);
      if (lock && inSameStatement(node)) markAsHavingWaited(node, lock);
    }
    this.awake = last.flatMap(({ queue, blocked }) =>
      queue ? asTheyAreNow(graph, blocked).filter(isAwake) : [],
    );
  }

  /** The `present` findings, with each queue that this look has caught at a turn as it was in the `last`. */
  holdOver(graph: WaitGraph, present: Finding[], last: Finding[]): Finding[] {
    const looksOf = ({ key }: Finding): number => this.heldOver.get(key) ?? 0;
    const caught = last.filter(
      (finding) =>
        finding.queue && looksOf(finding) < MOST_LOOKS_AT_TURNS && isAtTurn(graph, finding, present),
    );
    this.heldOver = new Map(caught.map((finding) => [finding.key, looksOf(finding) + 1]));
    return [
      ...present.filter(({ key }) => !this.heldOver.has(key)),
      ...caught.map((finding) => ({ ...finding, paused: true as const })),
    ];
  }
}

/** With no earlier finding to compare, a queue caught at a turn shows in the waiters of the look before who are awake. */
export const isPartlyAwake = ({ processes }: WaitGraph, { queue, blocked }: Finding): boolean =>
  queue !== undefined && isMuchOf(blocked, processes.filter(hadWaited).filter(isAwake).length);
