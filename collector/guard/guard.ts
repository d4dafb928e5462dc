import { messageOf, RefusedError } from '../../agent/errors.js';
import { isIdle, type Backend } from '../../agent/observation/types.js';
import type { GuardSupport, Recheck } from '../engines/engine-rules.js';
import { rulesOf } from '../engines/engines.js';
import { ageOf, nameOf } from '../graph/describe.js';
import { isProcess, ownerOf, type Node } from '../graph/node.js';
import { reachable } from '../graph/reduce.js';
import { inSameState } from '../graph/wait-graph.js';
import { count, duration } from '../text/words.js';
import { findingOf, type Incident } from '../tracker/incidents.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import type { Monitor } from '../watch/monitor.js';
import { Clients, touchesAdvisoryLock, type Client } from './clients.js';
import { Followers, isSeenClient, stillMillis, type ClientSession } from './followers.js';
import { QueueOrder } from './queue-order.js';
import { namesSession, type GuardRule } from './rules.js';
import { ACTIONS_A_MINUTE, RecentSignals, type Outcome } from './signals.js';

/** Of those behind a target, this many more than its rule needs are checked again as it is signalled. */
const SPARE_WAITERS = 100;

export interface Act {
  rule: GuardRule;
  target: ClientSession;
  incident: Incident;
  outcome: Outcome;
  /** Why the rule applied, and then what went wrong, if anything did. */
  reason: string;
}

type Choice = Pick<Act, 'rule' | 'target' | 'incident'> & {
  client: Client;
  waiters: ClientSession[];
  support: GuardSupport;
};

interface GuardOptions {
  dryRun?: boolean;
  /** Hears why a rule that seems to have come true is not carried out. */
  warn: (message: string) => void;
}

/** Cancels or ends the sessions that the user's rules name: one at most in each look. */
export class Guard {
  private readonly clients = new Clients();
  private readonly followers = new Followers();
  private readonly signals = new RecentSignals();
  private readonly order: QueueOrder;
  private warned = new Set<string>();

  constructor(
    private readonly rules: GuardRule[],
    private readonly monitor: Monitor,
    private readonly options: GuardOptions,
  ) {
    this.order = new QueueOrder(monitor);
  }

  /** Give it every verdict, as soon as it is made, with the incidents that are then open. */
  async next(verdict: LinkedVerdict, incidents: Incident[]): Promise<Act | undefined> {
    if (verdict.past) return undefined;
    this.clients.next(verdict.instances, this.monitor.havePoolersAnswered);
    await this.follow(verdict);
    this.signals.next(this.followers.leaders);

    const warnings = new Set<string>();
    const choice = this.choose(verdict, incidents, warnings);
    const isLimited = choice && this.signals.isAtLimit;
    if (isLimited) warnings.add(`the guard holds back, having acted ${ACTIONS_A_MINUTE} times in a minute`);
    for (const warning of warnings) if (!this.warned.has(warning)) this.options.warn(warning);
    this.warned = warnings;
    return choice && !isLimited ? this.act(choice) : undefined;
  }

  private async follow({ nodes, takenAt }: LinkedVerdict): Promise<void> {
    const processes = nodes.filter(({ backend }) => backend);
    const isNamed = (node: Node): boolean =>
      isSeenClient(node) && this.rules.some((rule) => seemsNamed(rule, node.backend, this.clients.of(node)));
    const leastMillis = Math.min(...this.rules.map(({ forMillis }) => forMillis));
    this.followers.next(processes, await this.order.next(processes, isNamed, leastMillis), takenAt);
  }

  /** The first rule that has come true. Of its sessions, the one nearest the root, whose going may free the rest. */
  private choose(verdict: LinkedVerdict, incidents: Incident[], warnings: Set<string>): Choice | undefined {
    const { followers, signals } = this;
    const { leaders } = followers;
    if (leaders.length === 0) return undefined;
    const leaving = new Set(
      leaders
        .filter((node) => signals.isLeaving(node))
        .flatMap((node) => [node, ...followers.behind(node, 0)]),
    );
    const committing = committingAmong(verdict.nodes);
    const candidates = leaders
      .filter(isSeenClient)
      .filter((node) => !leaving.has(node))
      .sort((a, b) => Number(a.wait !== null) - Number(b.wait !== null) || stillMillis(b) - stillMillis(a));

    for (const rule of this.rules)
      for (const target of candidates) {
        const [client, support] = [this.clients.of(target), rulesOf(target.instance).guard];
        if (!support || !seemsNamed(rule, target.backend, client) || !hasStateLasted(rule, target)) continue;
        if (signals.hasHad(target, rule.action)) continue;
        const waiters = followers.behind(target, rule.forMillis, leaving).filter(isSeenClient);
        const incident = waiters.length >= rule.blocking && incidentOf([target, ...waiters], incidents);
        if (!incident) continue;
        const objection = committing.has(target) ? 'it may be committing' : objectionTo(rule, target, client);
        if (!objection) return { rule, target, incident, client, waiters, support };
        warnings.add(`rule ${rule.number} names ${nameOf(target)}, but ${objection}`);
      }
    return undefined;
  }

  private async act(choice: Choice): Promise<Act> {
    const { rule, target, incident, waiters } = choice;
    const [outcome, trouble] = await this.signal(choice);
    this.signals.add(target, rule.action, outcome);
    const lasting = rule.forMillis > 0 ? ` for at least ${duration(rule.forMillis)}` : '';
    const why = `${count(waiters.length, 'session')} had waited behind it${lasting} (rule ${rule.number})`;
    return { rule, target, incident, outcome, reason: trouble ? `${why}, but ${trouble}` : why };
  }

  private async signal(choice: Choice): Promise<[Outcome, string?]> {
    if (this.options.dryRun) return ['dry-run'];
    const { target, rule, support } = choice;
    try {
      const preconditions = support.preconditionsOf(target, recheckOf(choice));
      const wasSent = await this.monitor.signal(target, rule.action, undefined, preconditions);
      return wasSent ? ['done'] : ['missed', 'it has ended or moved on'];
    } catch (error) {
      return error instanceof RefusedError
        ? ['refused', `the server refused: ${messageOf(error)}`]
        : ['failed', `the server did not answer: ${messageOf(error)}`];
    }
  }
}

/** A name that is in doubt counts here, so that the user hears why nothing is done. */
const seemsNamed = (rule: GuardRule, backend: Backend, { application, nameDoubt }: Client): boolean =>
  namesSession(rule, nameDoubt ? backend : { ...backend, application });

/** A busy transaction is idle between any two of its statements. */
const hasStateLasted = ({ patterns, forMillis }: GuardRule, node: ClientSession): boolean =>
  !patterns.state || (inSameState(node) && (ageOf(node, node.backend.stateChangedAt) ?? -1) >= forMillis);

function objectionTo(rule: GuardRule, target: ClientSession, client: Client): string | undefined {
  if (rule.patterns.application && client.nameDoubt) return client.nameDoubt;
  if (rule.action === 'cancel' && isIdle(target.backend)) return 'a cancel does nothing to an idle session';
  return touchesAdvisoryLock(target, rule.action) ? client.lockDoubt : undefined;
}

/** The sessions that may be committing or preparing, on their own server or through a process that works for them. */
function committingAmong(nodes: Node[]): Set<Node> {
  const committing = nodes
    .filter(isProcess)
    .filter((node) => rulesOf(node.instance).guard?.mayBeCommitting(node) ?? true);
  return reachable(committing, (node) => [ownerOf(node), node.caller ?? node]);
}

function recheckOf({ rule, target, client, waiters }: Choice): Recheck {
  // Those on other servers cannot be checked from here.
  const here = waiters.filter(
    ({ instance, backend }) => instance === target.instance && backend.queryStartedAt !== null,
  );
  const needed = Math.max(0, rule.blocking - (waiters.length - here.length));
  return {
    sameClient: rule.patterns.application && client.proof,
    sameState: rule.patterns.state !== undefined,
    notIdle: rule.action === 'cancel',
    waiters: here.slice(0, needed + SPARE_WAITERS),
    needed,
  };
}

/** That of the first of these sessions that is in one. Nobody is signalled for the sake of an expected wait. */
function incidentOf(sessions: Node[], incidents: Incident[]): Incident | undefined {
  const byMember = new Map(
    incidents
      .filter(({ finding }) => !finding.expected)
      .flatMap((incident) => {
        const { blocked, roots } = findingOf(incident);
        return [...blocked, ...roots].map((node) => [ownerOf(node), incident] as const);
      }),
  );
  return sessions.map((session) => byMember.get(session)).find(Boolean);
}
