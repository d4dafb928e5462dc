import { distinct } from '../../agent/collections.js';
import { isIdle, isStopped } from '../../agent/observation/types.js';
import { SIGNAL_FUNCTIONS } from '../../agent/engines/postgresql/sql/signal.js';
import type { ShellSignal } from '../engines/wait-rule.js';
import { hasUnreadLocks, lockGroupsOf, locksOf } from '../graph/claims.js';
import { ageOf } from '../graph/describe.js';
import { conflicts } from '../graph/lock-modes.js';
import { isClientSession, namedServerOf, type Node } from '../graph/node.js';
import { buildsIndexConcurrently, preventsWraparound } from '../graph/statements.js';
import { duration, listOf } from '../text/words.js';
import { guardOf, type GuardScope } from './guards.js';

export type Action = 'cancel' | 'terminate' | 'resume' | 'release' | 'roll back' | 'kill' | 'open';

export interface Step {
  action: Action;
  target: Node;
  /** For a signal. By default it is aimed at the locks that others wait for, or else at the statement. */
  scope?: GuardScope;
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

const pidOf = ({ backend, program }: Node): number | undefined => (backend ?? program)?.pid;

export const actionOf = ({ action, target, signal }: Step): RemedyAction => ({
  kind: action === 'roll back' ? 'rollback-prepared' : action,
  pid: pidOf(target) ?? null,
  server: target.instance.server,
  ...(target.prepared && { gid: target.prepared.gid }),
  ...(signal && { signal: `SIG${signal}` }),
  ...(target.fifo && { path: target.fifo }),
});

export interface Command {
  /** Where to run it: on a server, in one of its databases, or in a shell on its host. */
  server: string;
  database: string | null;
  shell: boolean;
  /** `pg_signal_backend` is not enough for it. */
  superuser?: true;
  /** Only this role or a superuser may run it. Null if the role's name could not be read. */
  owner?: string | null;
  /** Its server is a part of a cluster, and not the one that the user named. */
  elsewhere?: true;
  text: string;
}

const CALLS_SPELLED_OUT = 3;

export function guardFor({ target, scope }: Step): string {
  return guardOf(target, scope ?? (target.contended || !target.wait ? 'holder' : 'statement'));
}

/** Why a cancel would not make this session let go, or null if it would. */
export function whyCancelFails(session: Node): string | null {
  if (isIdle(session.backend!)) return 'a cancel does nothing to an idle session';
  if (session.backend!.type === 'walsender' && !session.wait) return 'a cancel would leave it its connection';
  if (session.ignoresCancel) return session.ignoresCancel;
  if (session.contended?.some(({ type }) => type === 'advisory')) {
    return 'a cancel would leave it a session-level advisory lock';
  }
  return session.backend!.state === null && isClientSession(session)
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

/** Killing the startup process or the like shuts the server down or restarts it. */
export const maySignal = (node: Node): boolean =>
  node.kind === 'backend' &&
  (isClientSession(node) || /^(autovacuum worker|walsender)$/.test(node.backend!.type!));

/** A cluster's coordinator or a session that writes through postgres_fdw may have no transaction id, but it has the table's lock. */
export const mayHaveWritten = (session: Node): boolean =>
  session.backend!.hasTransactionId ||
  hasUnreadLocks(session) ||
  [...locksOf(session).filter(({ granted }) => granted), ...lockGroupsOf(session)].some(
    ({ type, mode }) => type === 'relation' && conflicts(mode, 'ShareLock'),
  );

export const NOTHING = 'nothing';

/** What a step loses, where that is not a statement and its transaction. */
function particularLoss({ action, target }: Step): string | undefined {
  if (action === 'resume' || action === 'release') return NOTHING;
  if (action === 'open') return target.loses ?? NOTHING;
  if (target.program) return target.loses ?? 'whatever the program has not finished';
  if (action === 'roll back')
    return 'its changes; if its transaction manager decided to commit, use COMMIT PREPARED instead, as the same role';
  if (preventsWraparound(target)) return 'this vacuum run, which comes back within minutes and starts over';
  if (target.backend!.type === 'autovacuum worker') return 'this vacuum run, which starts again later';
  return (
    target.loses ??
    (target.backend!.type === 'walsender'
      ? 'its replication connection, which its client may open again'
      : undefined)
  );
}

/** The steps have one action. */
export function lossOf(steps: Step[]): string {
  const [first] = steps as [Step];
  const many = `their ${first.action === 'cancel' ? 'statements' : 'connections'} and open transactions`;
  return particularLoss(first) ?? (steps.length > 1 ? many : lostWork(first)) + effectOnPool(steps);
}

function effectOnPool(steps: Step[]): string {
  const pools = steps.flatMap(({ target }) => target.pooled?.pool ?? []);
  if (pools.length === 0) return '';
  const [clients, connections] =
    pools.length > 1 ? ['their clients', 'connections'] : ['its client', 'connection'];
  return steps[0]!.action === 'terminate'
    ? `; the pooler disconnects ${clients}, and replaces the ${connections} in ${listOf(distinct(pools))}`
    : `; ${listOf(distinct(pools))} keeps the ${connections}`;
}

function lostWork({ action, target }: Step): string {
  const { backend } = target;
  const age = ageOf(target, backend!.transactionStartedAt);
  const contents = mayHaveWritten(target) ? 'with any changes in it' : 'which has written nothing';
  const transaction =
    age === null
      ? backend!.state === 'idle'
        ? 'its session-level locks'
        : 'any open transaction'
      : `its ${duration(age)} old transaction, ${contents}`;
  return `${action === 'cancel' ? 'its statement' : 'its connection'} and ${transaction}${buildsIndexConcurrently(target) ? ', and may leave an invalid index' : ''}${target.caller ? `; the statement of ${target.caller.label} fails with it` : ''}`;
}

/** The steps have one action, on one server. */
export function commandFor(steps: Step[]): Command {
  const [
    {
      action,
      target: { instance, prepared },
    },
  ] = steps as [Step];
  const pids = steps.map(({ target }) => pidOf(target));
  const command = {
    server: instance.server,
    database: null,
    shell: false,
    ...(namedServerOf(instance) !== instance.server && { elsewhere: true as const }),
  };
  if (action === 'resume') return { ...command, shell: true, text: `kill -CONT ${pids.join(' ')}` };
  if (action === 'kill' || action === 'open')
    return {
      ...command,
      shell: true,
      text: steps.map(action === 'kill' ? killCommand : openCommand).join('; '),
    };
  if (action === 'release')
    return { ...command, shell: true, text: pids.map((pid) => `waitgraph release --pid ${pid}`).join('; ') };
  if (action === 'roll back')
    return {
      ...command,
      database: prepared!.database,
      owner: prepared!.owner,
      text: `ROLLBACK PREPARED ${quoteLiteral(prepared!.gid)};`,
    };
  const call = (pid: unknown, guard: string): string =>
    `SELECT ${SIGNAL_FUNCTIONS[action]}(${String(pid)}) FROM pg_stat_activity WHERE ${guard};`;
  const text =
    steps.length <= CALLS_SPELLED_OUT
      ? steps.map((step, index) => call(pids[index], guardFor(step))).join(' ')
      : call('pid', steps.map((step) => `(${guardFor(step)})`).join(' OR '));
  const isProtected = ({ target: { backend } }: Step): boolean =>
    backend!.superuser ?? backend!.type === 'autovacuum worker';
  return { ...command, ...(steps.some(isProtected) && { superuser: true }), text };
}

/** The start time keeps it from hitting a later process with that pid. A session is signalled with its process group, as the server does it. */
function killCommand({ target, signal }: Step): string {
  const pid = pidOf(target)!;
  const { startTicks } = target.program ?? target.backend!.process!;
  return `grep -qsw ${startTicks} /proc/${pid}/stat && kill -${signal} ${maySignal(target) ? '-' : ''}${pid}`;
}

/**
 * Opening both ends never blocks, and lets go whoever waits to open either. The signal before it takes that process
 * out of its wait for a moment, in which it would miss the opening.
 */
function openCommand({ target }: Step): string {
  const path = quoteForShell(target.fifo!);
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

/** Whatever a terminal or a report would alter is escaped, so that the literal survives being shown and pasted. */
export function quoteLiteral(text: string): string {
  const fragile = /[\\\p{C}\p{Zl}\p{Zp}]|(?<= ) |[^\S ]/gu;
  const quoted = text.replaceAll("'", "''");
  const escaped = quoted.replace(fragile, (character) => {
    const code = character.codePointAt(0)!;
    return code > 0xffff
      ? `\\U${code.toString(16).padStart(8, '0')}`
      : `\\u${code.toString(16).padStart(4, '0')}`;
  });
  return escaped === quoted ? `'${quoted}'` : `E'${escaped}'`;
}
