import { distinct, type NonEmpty } from '../../agent/collections.js';
import {
  hostPidOf,
  isIdle,
  isSeenFromOutside,
  isStopped,
  type ContainerView,
  type Instance,
} from '../../agent/observation/types.js';
import type { CommandText, SignalEffect, SignalScope } from '../engines/engine-rules.js';
import { rulesOf } from '../engines/engines.js';
import { holdsAdvisoryLock, mayHaveWritten } from '../engines/locks.js';
import type { ShellSignal } from '../engines/wait-rule.js';
import { ageOf, isAtWork } from '../graph/describe.js';
import { isClientSession, isNamedServer, isProcess, type Node, type Process } from '../graph/node.js';
import { duration, listOf } from '../text/words.js';

type Action = 'cancel' | 'terminate' | 'resume' | 'release' | 'roll back' | 'kill' | 'open';

export interface Step {
  action: Action;
  target: Node;
  /** For a signal. */
  scope?: SignalScope;
  /** For `kill`, which is done in a shell. */
  signal?: ShellSignal;
}

/** A step as a program would take it. */
export interface RemedyAction {
  kind: 'cancel' | 'terminate' | 'resume' | 'release' | 'rollback-prepared' | 'kill' | 'open';
  /** Null for a prepared transaction, which has a `gid`, and for a FIFO, which has a `path`. */
  pid: number | null;
  server: string;
  gid?: string;
  signal?: string;
  path?: string;
}

const shellPidOf = ({ backend, program }: Node): number | undefined =>
  backend ? hostPidOf(backend) : program?.pid;

export const actionOf = ({ action, target, signal }: Step): RemedyAction => ({
  kind: action === 'roll back' ? 'rollback-prepared' : action,
  pid: (/^(resume|kill|release)$/.test(action) ? shellPidOf(target) : target.backend?.pid) ?? null,
  server: target.instance.server,
  ...(target.prepared && { gid: target.prepared.gid }),
  ...(signal && { signal: `SIG${signal}` }),
  ...(target.fifo && { path: target.fifo }),
});

export interface Command extends CommandText {
  /** Where to run it: on a server, or in a shell on its host. */
  server: string;
  shell: boolean;
  /** For a shell: its pids and paths are those of the inside of the server's container, or of its node. */
  container?: ContainerView;
  /** Its server is a part of a cluster, and not the one that the user named. */
  elsewhere?: true;
  /** The connection must be opened with these, as `PGOPTIONS` gives them. */
  options?: string;
}

export const effectOf = (process: Process): SignalEffect =>
  rulesOf(process.instance).commands.effectOf(process);

/** By default a signal is aimed at the locks that others wait for, or else at the statement. */
export const preconditionFor = (session: Process, scope?: SignalScope): string =>
  rulesOf(session.instance).commands.preconditionOf(
    session,
    scope ?? (session.contended || !session.wait ? 'holder' : 'statement'),
  );

/** Why a cancel would not make this session let go, or null if it would. */
export function whyCancelFails(session: Process): string | null {
  if (isAtWork(session)) return 'a cancel may fall between two of its statements';
  if (isIdle(session.backend)) return 'a cancel does nothing to an idle session';
  const reason = effectOf(session).whyCancelFails ?? session.ignoresCancel;
  if (reason) return reason;
  if (holdsAdvisoryLock(session)) return 'a cancel would leave it a session-level advisory lock';
  return session.backend.state === null && isClientSession(session)
    ? 'a cancel does nothing if it is idle'
    : null;
}

/** A hold is ended through its supervisor, which also takes its probes away. */
export const stepToResume = (target: Node): Step => ({
  action: target.backend?.hold ? 'release' : 'resume',
  target,
});

/** Removes what keeps a process from acting on a signal. */
export function stepToClear(target: Node): Step {
  const { program } = target;
  if (!program) return { action: 'open', target };
  return {
    action: 'kill',
    target,
    signal: isStopped(program) || program.ignores.includes('SIGTERM') ? 'KILL' : 'TERM',
  };
}

export const maySignal = (process: Process): boolean => effectOf(process).instead === undefined;

export const NOTHING = 'nothing';

/** The steps have one action. */
export function lossOf(steps: NonEmpty<Step>): string {
  const [{ action, target }] = steps;
  if (action === 'resume' || action === 'release') return NOTHING;
  if (action === 'open') return target.loses ?? NOTHING;
  if (action === 'roll back') return rulesOf(target.instance).commands.rollBackLoses;
  if (!isProcess(target)) return target.loses ?? 'whatever the program has not finished';
  const own = steps.flatMap(
    ({ target: one }) => (isProcess(one) ? (effectOf(one).loses ?? one.loses) : undefined) ?? [],
  );
  // The small loss of a vacuum must not stand for that of a transaction.
  if (own.length === steps.length) return distinct(own).join('; ');
  if (action === 'cancel' && rulesOf(target.instance).commands.cancelSparesTransaction)
    return steps.length > 1
      ? 'their statements, and leaves any transactions around them open'
      : 'its statement, and leaves any transaction around it open';
  const many = `their ${action === 'cancel' ? 'statements' : 'connections'} and open transactions`;
  return (steps.length > 1 ? many : lostWork(action, target)) + effectOnPool(steps);
}

function effectOnPool(steps: NonEmpty<Step>): string {
  const pools = steps.flatMap(({ target }) => target.pooled?.pool ?? []);
  if (pools.length === 0) return '';
  const [clients, connections] =
    pools.length > 1 ? ['their clients', 'connections'] : ['its client', 'connection'];
  return steps[0].action === 'terminate'
    ? `; the pooler disconnects ${clients}, and replaces the ${connections} in ${listOf(distinct(pools))}`
    : `; ${listOf(distinct(pools))} keeps the ${connections}`;
}

function lostWork(action: Action, target: Process): string {
  const { backend } = target;
  const { mayLeave } = effectOf(target);
  const age = ageOf(target, backend.transactionStartedAt);
  const contents = mayHaveWritten(target) ? 'with any changes in it' : 'which has written nothing';
  const transaction =
    age === null
      ? backend.state === 'idle'
        ? 'its session-level locks'
        : 'any open transaction'
      : `its ${duration(age)} old transaction, ${contents}`;
  return `${action === 'cancel' ? 'its statement' : 'its connection'} and ${transaction}${mayLeave ? `, and may leave ${mayLeave}` : ''}${target.caller ? `; the statement of ${target.caller.label} fails with it` : ''}`;
}

export function placeOn(instance: Instance): Omit<Command, 'text'> {
  const options = rulesOf(instance).commands.connectionOptions?.(instance);
  return {
    server: instance.server,
    database: null,
    shell: false,
    ...(!isNamedServer(instance) && { elsewhere: true }),
    ...(options && { options }),
  };
}

/** The steps have one action, on one server. */
export function commandFor(steps: NonEmpty<Step>): Command {
  const [{ action, target }] = steps;
  const { instance, prepared } = target;
  const { commands } = rulesOf(instance);
  const pids = steps.map((step) => shellPidOf(step.target));
  const place = placeOn(instance);
  const container = instance.postmaster?.container;
  const inShell = (...texts: string[]): Command => ({
    ...place,
    options: undefined,
    shell: true,
    ...(container && { container }),
    text: texts.join('; '),
  });
  if (action === 'resume') return inShell(`kill -CONT ${pids.join(' ')}`);
  if (action === 'kill') {
    // The end of one program may end the next, and that is no failure.
    const orIsGone = steps.length > 1 ? ` || test ! -e /proc/${pids.at(-1)}` : '';
    return inShell(steps.map(killCommand).join('; ') + orIsGone);
  }
  if (action === 'open') return inShell(...steps.map(openCommand));
  if (action === 'release') return inShell(...pids.map((pid) => `waitgraph release --pid ${pid}`));
  if (action === 'roll back') return { ...place, ...commands.rollBack(prepared!) };
  const targets = steps.flatMap(({ target: session, scope }) =>
    isProcess(session) ? { session, precondition: preconditionFor(session, scope) } : [],
  );
  return { ...place, ...commands.signal(action, targets) };
}

/** The start time keeps it from hitting a later process with that pid. A session is signalled with its process group, as the server does it. */
function killCommand({ target, signal }: Step): string {
  const pid = shellPidOf(target)!;
  const { startTicks } = target.program ?? target.backend!.process!;
  return `grep -qsw ${startTicks} /proc/${pid}/stat && kill -${signal} ${isProcess(target) && maySignal(target) ? '-' : ''}${pid}`;
}

/**
 * Opening both ends never blocks, and lets go whoever waits to open either. The signal before it takes that process
 * out of its wait for a moment, in which it would miss the opening.
 */
function openCommand({ target }: Step): string {
  const { instance, fifo } = target;
  const path = quoteForShell(
    isSeenFromOutside(instance) ? `/proc/${instance.postmaster?.pid}/root${fifo}` : fifo!,
  );
  return `sleep 1; test -p ${path} && true <> ${path}`;
}

/** Any other character is written in octal, so that the path survives being shown and pasted. */
function quoteForShell(path: string): string {
  const fragile = /[^\w/.,:@+=-]/gu;
  const octal = (character: string): string =>
    [...Buffer.from(character)].map((byte) => `\\${byte.toString(8).padStart(3, '0')}`).join('');
  const escaped = path.replace(fragile, octal);
  return escaped === path ? path : `"$(printf '${escaped}')"`;
}
