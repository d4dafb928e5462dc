import { remember } from '../../agent/collections.js';
import { isIdle, type Instance, type Lock } from '../../agent/observation/types.js';
import { evidenceOf, fullLabel, waitClause } from '../graph/describe.js';
import { isGroup, isQueuedClient, isWaiter, ownerOf, targetsOf, type Node } from '../graph/node.js';
import { shownActivity } from '../graph/processor.js';
import { redactLiterals, traceparentOf } from '../text/redact.js';
import type { Finding, LinkedVerdict } from '../verdict/verdict.js';
import { holdAttributes, nodeAttributes, placeAttributes, waitAttributes } from './attributes.js';
import type { SpanEvent, SpanLink, SpanTime, TraceSpan, Track } from './spans.js';

export type Description = Pick<TraceSpan, 'name' | 'title' | 'attributes'>;

/** What one verdict says of one span. */
export interface SpanState extends Pick<TraceSpan, 'kind' | 'track' | 'start' | 'error'> {
  /** The same from verdict to verdict. */
  key: string;
  /** Costly, and needed only of a span's last state. It holds on to the verdict. */
  describe: () => Description;
  parent?: SpanState;
  traceparent?: string;
  links: { to: SpanState; role: SpanLink['role']; evidence: SpanLink['evidence'] }[];
  event?: SpanEvent;
  /** For a statement: what tells it from the process's next one. */
  statement?: string;
  /** For a hold, or a wait for a lock. */
  lock?: Lock;
}

/** Keeps links linear when N wait for M. */
const LINKED_TARGETS = 16;
const LINKED_ROOTS = 4;
const CYCLE_SHOWN = 100;
/** A look ends a little after the server read its clock; a difference beyond this is the clocks' own. */
const LOOK_LATENCY_MILLIS = 2000;

export function localTime({ takenAt }: LinkedVerdict, { clock }: Instance, serverTime: number): number {
  const skew = takenAt - clock;
  return serverTime + (skew > -1 && skew < LOOK_LATENCY_MILLIS ? 0 : skew);
}

export const statementOf = ({ backend }: Node): string => `${backend?.startedAt} ${backend?.queryStartedAt}`;

const markedClause = (node: Node): string =>
  waitClause(node) + (evidenceOf(node) === 'inferred' ? ' (inferred)' : '');

/** Every span that is open at a verdict, parents first. */
export function spanStatesOf(
  verdict: LinkedVerdict,
  previousAt: number,
  showQuery: (sql: string) => string,
): SpanState[] {
  return verdict.findings.length === 0 ? [] : new Survey(verdict, previousAt, showQuery).all;
}

class Survey {
  readonly all: SpanState[] = [];
  private readonly ofNode = new Map<Node, SpanState>();
  private readonly findingOf = new Map<Node, Finding>();
  private readonly roots: Set<Node>;
  private readonly stuckSessions = new Set<Node>();
  private readonly wantedLocks = new Map<Instance, Map<number | null, Lock>>();

  constructor(
    private readonly verdict: LinkedVerdict,
    private readonly previousAt: number,
    private readonly showQuery: (sql: string) => string,
  ) {
    this.roots = new Set(verdict.findings.flatMap(({ roots }) => roots));
    for (const finding of verdict.findings) {
      for (const node of [...finding.roots, ...finding.blocked, ...(finding.queue?.holders ?? [])]) {
        remember(this.findingOf, node, () => finding);
        if (isWaiter(node)) this.stuckSessions.add(ownerOf(node));
      }
    }
    for (const [node, finding] of this.findingOf) this.addNode(node, finding);
    for (const [node, finding] of this.findingOf) if (node.wait) this.addWait(node, finding);
    for (const node of this.ofNode.keys()) for (const lock of node.contended ?? []) this.addHold(node, lock);
    for (const finding of verdict.findings) if (finding.kind === 'deadlock') this.markDeadlock(finding);
  }

  private moment(
    node: Node,
    serverTime: number | null | undefined,
    precision: SpanTime['precision'],
  ): SpanTime {
    return typeof serverTime === 'number'
      ? { time: localTime(this.verdict, node.instance, serverTime), precision }
      : { time: this.previousAt, precision: 'latest' };
  }

  private add(state: Omit<SpanState, 'links'>): SpanState {
    this.all.push(Object.assign(state, { links: [] }));
    return this.all.at(-1)!;
  }

  private addNode(node: Node, finding: Finding): SpanState {
    return remember(this.ofNode, node, () => {
      const { id, backend, prepared, instance, owner } = node;
      const track: Track = { id, label: fullLabel(node), server: instance.server, pid: backend?.pid ?? null };
      const sql = owner ? undefined : (backend?.query ?? undefined);
      const describeAs = (
        name: string,
        title: string | undefined,
        query = sql && this.showQuery(sql),
      ): Description => ({
        name,
        title: title ?? (query || name),
        attributes: { ...nodeAttributes(node, query, finding), 'waitgraph.root': this.roots.has(node) },
      });
      const began = this.moment(node, backend?.queryStartedAt, 'exact');
      if (owner) {
        const parent = this.addNode(owner, this.findingOf.get(owner) ?? finding);
        const slice = backend?.executor?.slice;
        const name = slice ? `slice ${slice}` : backend?.leaderPid ? 'parallel worker' : 'executor';
        const describe = (): Description => describeAs(name, node.label);
        return this.add({
          kind: 'process',
          key: `${parent.key} ${id}`,
          parent,
          track,
          start: began,
          describe,
        });
      }
      // Outside a transaction, the last statement may be that of another request than the one that took the lock.
      const traceparent = sql && backend!.state !== 'idle' ? traceparentOf(sql) : undefined;
      if (backend && this.stuckSessions.has(node) && !isIdle(backend)) {
        const statement = statementOf(node);
        const describe = (): Description => describeAs(operationOf(sql), undefined);
        return this.add({
          kind: 'statement',
          key: `statement ${id} ${statement}`,
          track,
          start: began,
          traceparent,
          statement,
          describe,
        });
      }
      const since =
        backend?.transactionStartedAt ??
        prepared?.preparedAt ??
        backend?.stateChangedAt ??
        node.pooled?.queuedSince;
      const name = isQueuedClient(node) ? 'queued client' : `blocker: ${shownActivity(node) ?? node.kind}`;
      return this.add({
        kind: 'blocker',
        key: `blocker ${id} ${backend?.startedAt} ${backend?.transactionStartedAt}`,
        track,
        start: this.moment(node, since, 'exact'),
        traceparent,
        describe: () => describeAs(name, name),
      });
    });
  }

  private addWait(node: Node, finding: Finding): void {
    const wait = node.wait!;
    const parent = this.ofNode.get(node)!;
    const lock = remember(
      this.wantedLocks,
      node.instance,
      () => new Map(node.instance.locks.filter(({ granted }) => !granted).map((row) => [row.pid, row])),
    ).get(node.backend?.pid ?? null);
    const links = this.targetLinks(node);
    const targets = [...links.keys()];
    const state = this.add({
      kind: 'wait',
      key: `${parent.key} wait ${wait.kind} ${wait.signature}`,
      parent,

      track: parent.track,
      start: lock?.waitStartedAt
        ? this.moment(node, lock.waitStartedAt, 'exact')
        : {
            time: wait.waitedMillis === null ? this.previousAt : this.verdict.takenAt - wait.waitedMillis,
            precision: ({ exact: 'sampled', 'up to': 'earliest', 'at least': 'latest' } as const)[
              wait.timing
            ],
          },
      describe: () => ({
        name: `wait ${wait.kind}`,
        title: markedClause(node),
        attributes: waitAttributes(node, lock, targets),
      }),
      lock,
    });
    for (const root of this.roots.has(node) ? [] : finding.roots.slice(0, LINKED_ROOTS))
      remember(links, root, () => ({ role: 'root', evidence: evidenceOf(node) }) as const);
    for (const [target, link] of links) {
      const to = this.ofNode.get(target);
      if (to) state.links.push({ to, ...link });
    }
  }

  /** Looks through groups. */
  private targetLinks(node: Node): Map<Node, Omit<SpanState['links'][number], 'to'>> {
    const links: ReturnType<Survey['targetLinks']> = new Map();
    const { queue } = node.wait!;
    const seen = new Set([node]);
    for (const direct of targetsOf(node).slice(0, LINKED_TARGETS)) {
      const role = direct.passingHolders
        ? 'holder'
        : !queue
          ? 'peer'
          : queue.holders.includes(direct)
            ? 'holder'
            : 'ahead';
      const hops = [direct];
      for (const hop of hops) {
        if (seen.has(hop) || seen.size > 2 * LINKED_TARGETS || links.size >= LINKED_TARGETS) continue;
        seen.add(hop);
        if (isGroup(hop) || hop.passingHolders)
          hops.push(...(hop.passingHolders ?? targetsOf(hop)).slice(0, LINKED_TARGETS));
        else links.set(hop, { role, evidence: evidenceOf(node, direct) });
      }
    }
    return links;
  }

  private addHold(node: Node, lock: Lock): void {
    const parent = this.ofNode.get(node)!;
    const { backend, prepared } = node;
    // Servers do not record when a lock was granted, and an advisory lock may be older than the transaction.
    const since = lock.type === 'advisory' ? null : backend?.transactionStartedAt;
    this.add({
      kind: 'hold',
      key: `${parent.key} hold ${lock.tag} ${lock.mode}`,
      parent,

      track: parent.track,
      start: prepared
        ? this.moment(node, prepared.preparedAt, 'latest')
        : this.moment(node, since, 'earliest'),
      describe: () => ({
        name: `hold ${lock.mode}`,
        title: `holds ${lock.mode} on ${lock.object}`,
        attributes: { ...placeAttributes(node), ...holdAttributes(lock) },
      }),
      lock,
    });
  }

  private markDeadlock({ roots, cycle, summary, lastedMillis, engineResponse }: Finding): void {
    const event: SpanEvent = {
      name: 'deadlock',
      time: this.verdict.takenAt - lastedMillis,
      attributes: {
        'waitgraph.deadlock.cycle': cycle
          .slice(0, CYCLE_SHOWN)
          .map((node) => `${fullLabel(node)} ${markedClause(node)}`),
        'waitgraph.deadlock.members': roots.length,
        'waitgraph.deadlock.outlook': engineResponse ?? undefined,
      },
    };
    for (const node of roots) {
      this.ofNode.get(node)!.error = summary;
      Object.assign(this.ofNode.get(ownerOf(node))!, { error: summary, event });
    }
  }
}

/** The first keyword, which is never a literal. */
function operationOf(sql = ''): string {
  return (
    /^[\s(/*?]*([a-z]{2,12})\b/i.exec(redactLiterals(sql.slice(0, 1024)))?.[1]!.toUpperCase() ?? 'statement'
  );
}
