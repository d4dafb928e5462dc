import { isIdle } from '../../agent/observation/types.js';
import { SIGNAL_FUNCTIONS } from '../../agent/sql/signal.js';
import { locksOf } from '../graph/claims.js';
import { isClientSession, type Node } from '../graph/node.js';
import { conflicts } from '../graph/lock-modes.js';
import { clientDirection } from '../engines/postgresql/waits/client.js';
import { buildsIndexConcurrently, preventsWraparound } from '../graph/statements.js';
import { duration } from '../text/words.js';
import { ageOf } from '../graph/describe.js';
import { guardOf, type GuardScope } from './guards.js';

export type Action = 'cancel' | 'terminate' | 'resume' | 'release' | 'roll back';

export interface Step {
  action: Action;
  target: Node;
  /** For a signal. By default it is aimed at the locks that others wait for, or else at the statement. */
  scope?: GuardScope;
}

export interface Command {
  /** Where to run it: on a server, in one of its databases, or in a shell on its host. */
  server: string;
  database: string | null;
  shell: boolean;
  /** `pg_signal_backend` is not enough for it. */
  superuser?: true;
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
  if (clientDirection(session)) return 'a cancel does nothing while it is blocked on its client';
  if (session.contended?.some(({ type }) => type === 'advisory')) {
    return 'a cancel would leave it a session-level advisory lock';
  }
  return session.backend!.state === null && isClientSession(session)
    ? 'a cancel does nothing if it is idle'
    : null;
}

/** A hold is ended through its guardian, which also takes its probes away. */
export const stepToResume = (target: Node): Step => ({
  action: target.backend!.hold ? 'release' : 'resume',
  target,
});

/** Killing the startup process or the like shuts the server down or restarts it. */
export const maySignal = (node: Node): boolean =>
  node.kind === 'backend' &&
  (isClientSession(node) || /^(autovacuum worker|walsender)$/.test(node.backend!.type!));

/** A Greenplum coordinator or a session that writes through postgres_fdw may have no transaction id, but it has the table's lock. */
export const mayHaveWritten = (session: Node): boolean =>
  session.backend!.hasTransactionId ||
  locksOf(session).some(
    ({ type, mode, granted }) => granted && type === 'relation' && conflicts(mode, 'ShareLock'),
  );

export function lossOf({ action, target }: Step): string {
  if (action === 'resume' || action === 'release') return 'nothing';
  if (action === 'roll back')
    return 'its changes; if its transaction manager decided to commit, use COMMIT PREPARED instead';
  const { backend, wait } = target;
  if (preventsWraparound(target)) return 'this vacuum run, which comes back within minutes and starts over';
  if (backend!.type === 'autovacuum worker') return 'this vacuum run, which starts again later';
  if (backend!.waitEvent?.name === 'SyncRep' || wait?.kind === 'standby') {
    return 'replication: the commit stands here but is not on the standby, and a failover would lose it';
  }
  if (backend!.type === 'walsender') return 'its replication connection, which its client may open again';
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
  const pids = steps.map(({ target }) => target.backend?.pid);
  const command = { server: instance.server, database: null, shell: false };
  if (action === 'resume') return { ...command, shell: true, text: `kill -CONT ${pids.join(' ')}` };
  if (action === 'release')
    return { ...command, shell: true, text: pids.map((pid) => `waitgraph release --pid ${pid}`).join('; ') };
  if (action === 'roll back')
    return {
      ...command,
      database: prepared!.database,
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
