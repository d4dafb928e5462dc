import { distinct, groupBy, onceFor } from '../../agent/collections.js';
import { isIdle } from '../../agent/observation/types.js';
import { rulesOf } from '../engines/engines.js';
import { mayHaveWritten, wantsToStopWork } from '../engines/locks.js';
import { aftermathOf, ruleOf, wordsAmong } from '../engines/wait-kinds.js';
import { ageOf, CHECK_STORAGE, fullLabel, isAtWork, sessionsOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import { isGroup, isProcess, ownerOf, targetsOf, type Node, type Process } from '../graph/node.js';
import { sleepsOnFutex, sleepsUnexplained } from '../graph/processor.js';
import { isLockWaiter } from '../graph/queues.js';
import { reachable } from '../graph/reduce.js';
import type { WaitGraph } from '../graph/wait-graph.js';
import { capitalised, listOf } from '../text/words.js';
import { freedBy, type Freed } from './frees.js';
import { waitersBetween } from './same-client.js';
import {
  actionOf,
  commandFor,
  effectOf,
  lossOf,
  maySignal,
  NOTHING,
  placeOn,
  stepToClear,
  stepToResume,
  whyCancelFails,
  type Command,
  type RemedyAction,
  type Step,
} from './steps.js';

export interface Remedy extends Freed {
  /** An instruction, without a full stop. */
  title: string;
  /** Empty where the fix is outside the database. */
  commands: Command[];
  /** The first of `actions`, which is usually the only one. */
  action: RemedyAction | null;
  actions: RemedyAction[];
  /** What `actions` stand for, with what their preconditions need. */
  steps: Step[];
  loses: string | null;
}

/** A remedy that the user carries out by other means, or by waiting. */
export const advice = (title: string): Remedy => ({ title, ...toRun([]), frees: 0, mayFree: 0, loses: null });

/** Steps of one action on one server share a command, but each rollback has its own. */
function toRun(steps: Step[]): Pick<Remedy, 'commands' | 'action' | 'actions' | 'steps'> {
  const batches = [...groupBy(steps, ({ action }) => action)].flatMap(([action, same]) => [
    ...groupBy(same, ({ target }) => (action === 'roll back' ? target : target.instance)).values(),
  ]);
  const actions = steps.map(actionOf);
  return { commands: batches.map(commandFor), action: actions[0] ?? null, actions, steps };
}

/** Each trial of a victim costs one reduction of the graph. */
const VICTIMS_TRIED = 8;

const helps = ({ frees, mayFree }: Freed): boolean => frees + mayFree > 0;

const inDoubt = (remedy: Remedy): Remedy => ({
  ...remedy,
  title: `${remedy.title}, though it may act on no signal while it waits`,
  frees: 0,
  mayFree: remedy.frees + remedy.mayFree,
});

/** The ways out, cheapest first. */
export function remediesFor(graph: WaitGraph, finding: FindingGraph, isRetried: boolean): Remedy[] {
  const aftermath = aftermathOf(finding);
  if (aftermath) return [advice(aftermath.advice)];
  const planner = new Planner(graph, finding);
  const wider = wordsAmong([...finding.cycle, ...finding.blocked], 'moreRoom').map(advice);
  if (finding.kind === 'deadlock') {
    const endings = planner.breakCycle();
    const ignoresSignals = endings[0]?.steps.some(({ target }) => ruleOf(target)?.ignoresSignals);
    return ignoresSignals && wider.length > 0 ? [...wider, ...endings.map(inDoubt)] : [...endings, ...wider];
  }
  const forRoots = planner
    .endRoots()
    .map((remedy) => (remedy.steps.some(({ target }) => sleepsOnFutex(target)) ? inDoubt(remedy) : remedy));
  const costsNothing = (remedy: Remedy): boolean => remedy.loses === NOTHING;
  // A waiter that gives up by itself and comes back is not cured by a cancel.
  const [opening] = isRetried ? [] : planner.openQueue();
  return [
    ...forRoots.filter(costsNothing),
    ...planner.letWorkFinish(),
    ...(opening ? [opening] : [...planner.freeOwnClient(), ...planner.standBack(isRetried)]),
    ...forRoots.filter((remedy) => !costsNothing(remedy)),
    ...wider,
    ...planner.lastResorts(),
  ];
}

class Planner {
  constructor(
    private readonly graph: WaitGraph,
    private readonly finding: FindingGraph,
  ) {}

  breakCycle(): Remedy[] {
    const { cycle } = this.finding;
    // Ending a program's own session may pass for the end of its data, and let a partial load commit.
    const isPoorVictim = (session: Node): number =>
      session.obstacles || ruleOf(session)?.ignoresSignals || session.servesProgram ? 1 : 0;
    // Nobody should lose work on a guess while there is a member whose part is certain.
    const guessed = new Set(cycle.flatMap(({ wait }) => (wait.evidence === 'inferred' ? wait.on : [])));
    const isGuessed = (session: Node): number => Number(guessed.has(session));
    const hasWritten = (session: Process): number => Number(mayHaveWritten(session));
    const age = (session: Process): number =>
      ageOf(session, session.backend.transactionStartedAt) ?? Number.MAX_VALUE;
    const candidates = sessionsOf(cycle)
      .filter(maySignal)
      .sort(
        (a, b) =>
          isPoorVictim(a) - isPoorVictim(b) ||
          isGuessed(a) - isGuessed(b) ||
          hasWritten(a) - hasWritten(b) ||
          age(a) - age(b),
      );
    const freedByEnding = onceFor((session: Process) => freedBy(this.finding, { terminated: [session] }));
    const [victim] = candidates.slice(0, VICTIMS_TRIED).sort((one, other) => {
      const [a, b] = [freedByEnding(one), freedByEnding(other)];
      return (
        isPoorVictim(one) - isPoorVictim(other) ||
        b.frees + b.mayFree - a.frees - a.mayFree ||
        b.frees - a.frees
      );
    });
    return victim ? this.withFallback([{ ...this.stepToEnd(victim), scope: 'statement' }]) : [];
  }

  lastResorts(): Remedy[] {
    return this.finding.blocked.flatMap((target) => {
      const resort = ruleOf(target)?.lastResort?.(target);
      if (!resort) return [];
      const { title, signal, loses } = resort;
      return { ...advice(title), ...toRun([{ action: 'kill', target, signal }]), loses };
    });
  }

  /** Nobody should lose running work for the sake of a vacuum or an index build. */
  letWorkFinish(): Remedy[] {
    const { roots, blocked } = this.finding;
    const isRunning = ({ activity, backend }: Node): boolean =>
      (activity === 'working' || activity === 'sleeping') && backend?.state === 'active' && !backend.hold;
    const isMaintenance = (session: Node): boolean =>
      rulesOf(session.instance).statements.isMaintenance(session);
    const workers = sessionsOf(roots);
    const waiters = sessionsOf(blocked).filter((session) => !workers.includes(session));
    if (waiters.length === 0 || !waiters.every(isMaintenance) || !roots.every(isRunning)) return [];
    if (roots.some(sleepsUnexplained)) return [];
    const title = `Wait for ${listOf(workers.map(fullLabel))} to finish, since only maintenance is held up`;
    return [advice(title)];
  }

  /** A change to a table has done nothing while it waits, and a root that is at work would lose all of it. */
  standBack(isRetried: boolean): Remedy[] {
    const { roots, blocked } = this.finding;
    const waiters = sessionsOf(blocked.filter(isLockWaiter).filter(wantsToStopWork)).filter(maySignal);
    if (
      isRetried ||
      waiters.length === 0 ||
      waiters.length < sessionsOf(blocked).length ||
      !roots.every(isAtWork)
    )
      return [];
    const remedy = this.remedy(
      waiters.map((target): Step => ({ action: 'cancel', target, scope: 'queued' })),
    );
    return [
      {
        ...remedy,
        title: `${remedy.title}, and run ${waiters.length > 1 ? 'their statements' : 'its statement'} again once ${listOf(roots.map(fullLabel))} has committed`,
      },
    ];
  }

  /** The root's own client cannot go on, and ending the root would let the waiter between into what the lock protects. */
  freeOwnClient(): Remedy[] {
    const between = waitersBetween(this.finding).filter(maySignal);
    return this.ifItHelps(between.map(stepToCancel), 'so that the client at the root can finish its work');
  }

  /** Those who conflict with no holder wait only for others ahead in the queue, who have done no work under the lock. */
  openQueue(): Remedy[] {
    const isOnlyQueued = (node: Node): boolean => node.wait?.queue?.holders.length === 0;
    const ahead = reachable<Node>(this.finding.blocked.filter(isOnlyQueued), (node) =>
      isGroup(node) || isOnlyQueued(node) ? targetsOf(node) : [],
    );
    const gates = sessionsOf(
      [...ahead].filter((node) => !isOnlyQueued(node) && node.wait?.kind === 'lock' && !node.wait.passing),
    ).filter(maySignal);
    const steps = gates.map((target): Step => ({ action: 'cancel', target, scope: 'queued' }));
    const { frees, mayFree } = freedBy(this.finding, { cancelled: gates });
    const isAll = frees + mayFree + gates.length >= sessionsOf(this.finding.blocked).length;
    return this.ifItHelps(steps, `which ${isAll ? 'the' : 'some'} others are queued behind`);
  }

  private ifItHelps(steps: Step[], why: string): Remedy[] {
    const remedy = steps.length > 0 && this.remedy(steps);
    return remedy && helps(remedy) ? [{ ...remedy, title: `${remedy.title}, ${why}` }] : [];
  }

  endRoots(): Remedy[] {
    const suspects = new Set(this.finding.suspects);
    const roots = this.finding.roots.filter((root) => !suspects.has(root));
    const remedies: Remedy[] = [];
    // Resuming an idle session frees none of its locks, but does let it answer a signal.
    const stopped = this.finding.roots.filter(
      (root) =>
        root.backend?.hold ||
        (root.activity === 'stopped' &&
          (root.owner || !root.backend || !isIdle(root.backend) || !root.contended)),
    );
    if (stopped.length > 0) remedies.push(this.remedy(stopped.map(stepToResume)));
    for (const [title, nodes] of groupBy(roots, adviceFor)) {
      if (!title) continue;
      const bringsBack = nodes.every(({ kind, explanation }) => kind === 'standby' || explanation?.command);
      remedies.push({
        ...advice(title),
        commands: this.ownCommandsOf(nodes),
        ...(bringsBack && { ...freedBy(this.finding, { resumed: nodes }), loses: NOTHING }),
      });
    }
    if (suspects.size > 0) remedies.push(...this.spareSuspects());
    const actionable = roots.filter((root) => this.stepsFor(root).length > 0);
    const ending = (some: Node[]): Remedy[] =>
      this.withFallback(
        some.flatMap((root) => this.stepsFor(root)),
        some.filter(({ backend }) => !backend),
      );
    // One slot is enough for a resource queue, and a root may have waiters of its own.
    const enough = new Set(this.finding.blocked.find(({ wait }) => wait.enough)?.wait.enough);
    const needed = actionable.filter((root) => enough.has(root));
    const few = needed.length > 0 && needed.length < actionable.length ? needed : actionable.slice(0, 1);
    const [single] = actionable.length > 1 ? ending(few) : [];
    if (single && helps(single)) remedies.push(single);
    return actionable.length > 0 ? [...remedies, ...ending(actionable)] : remedies;
  }

  private ownCommandsOf(roots: Node[]): Command[] {
    const commands = roots.flatMap(({ instance, explanation }) => {
      if (!explanation?.command) return [];
      const { servers = [instance.server], ...command } = explanation.command;
      const places = this.graph.now.instances.filter(({ server }) => servers.includes(server));
      return places.map((place) => ({ ...placeOn(place), ...command }));
    });
    return [...new Map(commands.map((command) => [JSON.stringify(command), command])).values()];
  }

  /** No command is given for a suspect. The one who waits is certain, and can stand back. */
  private spareSuspects(): Remedy[] {
    const { suspects, blocked } = this.finding;
    const title = `Find out which of ${listOf(suspects.map(fullLabel))} it is before you end any: only one of them need be in the way`;
    const guessing = blocked.filter(({ wait }) => wait.candidates);
    const waiters = sessionsOf(
      guessing.filter((node) => ruleOf(node)?.cure?.(suspects[0]!, true) === 'cancel waiters'),
    ).filter(maySignal);
    return [...(waiters.length > 0 ? [this.remedy(waiters.map(stepToCancel))] : []), advice(title)];
  }

  private stepsFor(root: Node): Step[] {
    const behind = this.finding.behind.get(root) ?? [];
    // A program's waiters may be behind the rest of its pipeline.
    const nearest = [
      ...reachable<Node>(behind, (node) => (node.program ? (this.finding.behind.get(node) ?? []) : [])),
    ];
    const waiting = sessionsOf(nearest).filter(maySignal);
    const rule = behind[0] && ruleOf(behind[0]);
    const cure = rule?.cure?.(root, false) ?? (rule && root.gone ? 'waiters' : 'holder');
    if (cure === 'none') return [];
    if (cure === 'waiters')
      return sessionsOf(nearest)
        .filter(canBeWoken)
        .flatMap((session) =>
          maySignal(session) ? this.stepToEnd(session) : (session.obstacles ?? []).map(stepToClear),
        );
    if (cure === 'terminate waiters') return waiting.map(stepToTerminate);
    if (cure === 'cancel waiters') return waiting.map(stepToCancel);
    if (root.prepared)
      return rulesOf(root.instance).commands.preparedAdvice(root)
        ? []
        : [{ action: 'roll back', target: root }];
    // No signal ends a process in I/O. Releasing a hold costs nothing, so nothing else is offered for one.
    if (!isProcess(root) || root.activity === 'in I/O' || root.backend.hold) return [];
    return maySignal(ownerOf(root)) ? [this.stepToEnd(ownerOf(root))] : [];
  }

  private stepToEnd(session: Process): Step {
    return whyCancelFails(session) || session.instance.source === 'titles'
      ? stepToTerminate(session)
      : { action: 'cancel', target: session };
  }

  /** A cancel rolls back only to the last savepoint, and code can catch it. */
  private withFallback(steps: Step[], ended: Node[] = []): Remedy[] {
    const first = this.remedy(steps, ended);
    const mayKeepLocks = ({ action, target }: Step): boolean =>
      action === 'cancel' &&
      target.wait?.kind !== 'standby' &&
      isProcess(target) &&
      !effectOf(target).cancelIsEnough &&
      this.graph.sessionOf(target).some((member) => member.contended);
    if (!steps.some(mayKeepLocks)) return [first];
    const harder = steps.map((step): Step =>
      mayKeepLocks(step) ? { ...step, action: 'terminate', scope: 'holder' } : step,
    );
    return [first, this.remedy(harder, ended, 'if its locks outlive the cancel, as under a savepoint, ')];
  }

  /** `ended` are the roots, other than processes, that go with these steps. */
  private remedy(steps: Step[], ended: Node[] = [], condition = ''): Remedy {
    const signals = steps.filter(({ action }) => /^(cancel|terminate|kill)$/.test(action));
    const signalled = distinct(signals.map(({ target }) => target).filter(isProcess));
    // A stopped process acts on no signal until it is resumed.
    const resumes = signalled
      .flatMap((session) => this.graph.sessionOf(session).filter((member) => member.activity === 'stopped'))
      .map(stepToResume);
    // These come after the signal: by themselves they would pass for the end of the data, and a partial load would commit.
    const clearings = signalled
      .filter(canBeWoken)
      .flatMap(({ obstacles = [] }) => obstacles.map(stepToClear));
    const once = new Map(
      [...steps, ...resumes, ...clearings].map((step) => [`${step.action} ${step.target.id}`, step]),
    );
    const byAction = groupBy(once.values(), (step) => step.action);
    const targets = (action: Step['action']): Node[] =>
      byAction.get(action)?.map(({ target }) => target) ?? [];
    const reason =
      signalled.length === 1 && steps[0]!.action === 'terminate' ? whyCancelFails(signalled[0]!) : null;
    const phrases = [...byAction.keys()].map(
      (action) => `${action === 'kill' ? 'end' : action} ${listOf(targets(action).map(fullLabel))}`,
    );
    const losses = distinct([...byAction.values()].map(lossOf));
    // A hold that idles is a lock taken through SQL, and its transaction ends with it.
    const lockHolds = targets('release').filter(({ backend }) => backend && isIdle(backend));
    return {
      title: capitalised(condition + phrases.join(' and ')) + (reason ? ` (${reason})` : ''),
      ...toRun([...byAction.values()].flat()),
      ...freedBy(this.finding, {
        terminated: [...ended, ...targets('terminate'), ...targets('kill'), ...lockHolds],
        cancelled: targets('cancel'),
        resumed: [...targets('resume'), ...targets('release')],
      }),
      loses: (losses.length > 1 ? losses.filter((loss) => loss !== NOTHING) : losses).join('; '),
    };
  }
}

/** No command is given for a session that sleeps on something that cannot be seen, since none would work. */
const canBeWoken = ({ obstacles = [] }: Node): boolean =>
  obstacles.every(({ program, fifo }) => program ?? fifo);

const stepToCancel = (target: Node): Step => ({ action: 'cancel', target, scope: 'statement' });

/** A server that takes no connections takes no SQL either. */
const stepToTerminate = (target: Process): Step =>
  target.backend.process?.startTicks !== undefined
    ? { action: 'kill', target, signal: 'TERM' }
    : { action: 'terminate', target };

/** For roots that no command of ours should touch, or not first. */
function adviceFor(root: Node): string | null {
  if (root.kind === 'standby')
    return (
      root.explanation?.advice ?? 'Bring the standby back, or correct its name in the settings and reload'
    );
  const { commands, words } = rulesOf(root.instance);
  if (root.kind === 'prepared')
    return commands.preparedAdvice(root) ?? (root.prepared ? null : words.findPrepared);
  if (!isProcess(root)) return root.gone ? null : root.explanation?.advice || null;
  if (root.activity === 'in I/O') return `For ${fullLabel(root)}, ${CHECK_STORAGE}`;
  if (root.activity === 'stopped') return null;
  if (root.explanation?.advice) return root.explanation.advice;
  const { instead } = effectOf(ownerOf(root));
  return instead ? (effectOf(root).instead ?? instead) : null;
}
