import pg from 'pg';
import { messageOf } from '../../agent/errors.js';
import { isIdle } from '../../agent/observation/types.js';
import { quoteLiteral } from '../advice/steps.js';
import { nameOf } from '../graph/describe.js';
import { isClientSession, ownerOf, type Node } from '../graph/node.js';
import { count, duration } from '../text/words.js';
import type { Verdict } from '../verdict/verdict.js';
import type { Incident } from '../watch/incidents.js';
import type { Monitor } from '../watch/monitor.js';
import { Followers, stillMillis } from './followers.js';
import { QueueOrder } from './queue-order.js';
import { namesSession, type GuardRule } from './rules.js';

export const ACTIONS_A_MINUTE = 6;
const MINUTE_MILLIS = 60_000;
/** For this long after a signal, the queue behind its target is taken to be on its way out. */
const SETTLE_MILLIS = 5000;

/** `missed`: the session had moved on. `failed`: the server did not answer, so the signal may have been sent. */
export const OUTCOMES = ['done', 'dry-run', 'missed', 'refused', 'failed'] as const;

export interface Act {
  rule: GuardRule;
  target: Node;
  incident: Incident;
  outcome: (typeof OUTCOMES)[number];
  /** Why the rule applied, and then what went wrong, if anything did. */
  reason: string;
}

type Choice = Pick<Act, 'rule' | 'target' | 'incident'> & { waiters: number };

export interface GuardOptions {
  dryRun?: boolean;
  /** Hears why a rule that has come true is not carried out. */
  warn: (message: string) => void;
}

/** Changes when the session goes on to other work, or tries again. */
const workOf = ({ id, backend, wait }: Node): string =>
  [id, backend!.startedAt, backend!.transactionStartedAt, wait && backend!.queryStartedAt].join(' ');

/** Cancels or ends the sessions that the user's rules name: one at most in each look. */
export class Guard {
  private readonly followers = new Followers();
  private readonly order: QueueOrder;
  /** By `workOf`: when each action was last tried, and until when its queue is left alone. */
  private tried = new Map<string, { at: Partial<Record<string, number>>; settlesAt: number }>();
  private actedAt: number[] = [];
  private warned = new Set<string>();

  constructor(
    private readonly rules: GuardRule[],
    private readonly monitor: Monitor,
    private readonly options: GuardOptions,
  ) {
    this.order = new QueueOrder(monitor);
  }

  /** Give it every verdict, as soon as it is made, with the incidents that are then open. */
  async next(verdict: Verdict, incidents: Incident[]): Promise<Act | undefined> {
    if (verdict.past) return undefined;
    await this.follow(verdict);
    const now = performance.now();
    const works = new Set(this.followers.leaders.map(workOf));
    this.tried = new Map([...this.tried].filter(([work]) => works.has(work)));
    this.actedAt = this.actedAt.filter((at) => now - at < MINUTE_MILLIS);

    const warnings = new Set<string>();
    const choice = this.choose(verdict, incidents, now, warnings);
    const isLimited = choice && this.actedAt.length >= ACTIONS_A_MINUTE;
    if (isLimited) warnings.add(`the guard holds back, having acted ${ACTIONS_A_MINUTE} times in a minute`);
    for (const warning of warnings) if (!this.warned.has(warning)) this.options.warn(warning);
    this.warned = warnings;
    return choice && !isLimited ? this.act(choice, now) : undefined;
  }

  private async follow({ nodes, instances, takenAt }: Verdict): Promise<void> {
    // A finding whose waiters are between two tries keeps nodes of an earlier look.
    const processes = nodes.filter(({ instance, backend }) => backend && instances.includes(instance));
    const isNamed = ({ backend }: Node): boolean => this.rules.some((rule) => namesSession(rule, backend!));
    const leastMillis = Math.min(...this.rules.map(({ forMillis }) => forMillis));
    this.followers.next(processes, await this.order.next(processes, isNamed, leastMillis), takenAt);
  }

  /** The first rule that has come true. Of its sessions, the one nearest the root, whose going may free the rest. */
  private choose(
    verdict: Verdict,
    incidents: Incident[],
    now: number,
    warnings: Set<string>,
  ): Choice | undefined {
    const { followers } = this;
    const { leaders } = followers;
    if (leaders.length === 0) return undefined;
    const leaving = new Set(
      leaders
        .filter((node) => now < (this.tried.get(workOf(node))?.settlesAt ?? 0))
        .flatMap((node) => [node, ...followers.behind(node, 0)]),
    );
    const committing = new Set(verdict.nodes.filter(waitsForStandby).map((node) => ownerOf(node).id));
    const candidates = leaders
      .filter((node) => isPlainSession(node) && !committing.has(node.id) && !leaving.has(node))
      .sort((a, b) => Number(a.wait !== null) - Number(b.wait !== null) || stillMillis(b) - stillMillis(a));

    for (const rule of this.rules)
      for (const target of candidates.filter(({ backend }) => namesSession(rule, backend!))) {
        const triedAt = this.tried.get(workOf(target))?.at[rule.action] ?? -Infinity;
        if (now - triedAt < MINUTE_MILLIS) continue;
        const waiters = [...followers.behind(target, rule.forMillis, leaving)];
        const incident = waiters.length >= rule.blocking && incidentOf([target, ...waiters], incidents);
        if (!incident) continue;
        if (rule.action === 'terminate' || !isIdle(target.backend!))
          return { rule, target, incident, waiters: waiters.length };
        warnings.add(
          `rule ${rule.number} names ${nameOf(target)}, but a cancel does nothing to an idle session`,
        );
      }
    return undefined;
  }

  private async act({ waiters, ...choice }: Choice, now: number): Promise<Act> {
    const { rule, target } = choice;
    const [outcome, trouble] = await this.signal(rule, target);
    this.actedAt.push(now);
    this.tried.set(workOf(target), {
      at: { ...this.tried.get(workOf(target))?.at, [rule.action]: now },
      // A dry run goes on as if the session had gone.
      settlesAt:
        outcome === 'dry-run' ? Infinity : outcome === 'refused' ? 0 : performance.now() + SETTLE_MILLIS,
    });
    const lasting = rule.forMillis > 0 ? ` for at least ${duration(rule.forMillis)}` : '';
    const why = `${count(waiters, 'session')} had waited behind it${lasting} (rule ${rule.number})`;
    return { ...choice, outcome, reason: trouble ? `${why}, but ${trouble}` : why };
  }

  private async signal(rule: GuardRule, target: Node): Promise<[Act['outcome'], string?]> {
    if (this.options.dryRun) return ['dry-run'];
    try {
      const wasSent = await this.monitor.signal(target, rule.action, undefined, stillNamed(rule, target));
      return wasSent ? ['done'] : ['missed', 'it has ended or moved on'];
    } catch (error) {
      return error instanceof pg.DatabaseError
        ? ['refused', `the server refused: ${messageOf(error)}`]
        : ['failed', `the server did not answer: ${messageOf(error)}`];
    }
  }
}

/** A session whose state is hidden from our role may be anything, and may be committing. */
const isPlainSession = (node: Node): boolean =>
  node.kind === 'backend' &&
  node.instance.source === 'sql' &&
  isClientSession(node) &&
  node.backend!.state !== null;

/** A signal would leave it committed here, and perhaps nowhere else. */
const waitsForStandby = ({ backend, wait }: Node): boolean =>
  backend?.waitEvent?.name === 'SyncRep' || wait?.kind === 'standby';

/** What the server checks again as it signals, since the look is a moment old. */
function stillNamed({ patterns }: GuardRule, { backend, instance }: Node): string[] {
  return [
    patterns.application && `application_name = ${quoteLiteral(backend!.application!)}`,
    patterns.state && `state = ${quoteLiteral(backend!.state!)}`,
    instance.engine!.versionNumber >= 90600 && "wait_event IS DISTINCT FROM 'SyncRep'",
  ].filter((condition) => typeof condition === 'string');
}

/** That of the first of these sessions that is in one. */
function incidentOf(sessions: Node[], incidents: Incident[]): Incident | undefined {
  const byMember = new Map(
    incidents
      .toSorted((a, b) => a.verdict.takenAt - b.verdict.takenAt)
      .flatMap((incident) =>
        [...incident.finding.blocked, ...incident.finding.roots].map(
          (node) => [ownerOf(node), incident] as const,
        ),
      ),
  );
  return sessions.map((session) => byMember.get(session)).find(Boolean);
}
