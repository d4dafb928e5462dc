import { isIdle } from '../../agent/observation.js';
import { isClientSession, type Node } from '../graph.js';
import { clientDirection } from '../rules/clients.js';
import type { Scene } from '../scene.js';
import { duration } from '../words.js';
import { ageOf } from './describe.js';

export type Action = 'cancel' | 'terminate' | 'resume' | 'release' | 'roll back';

export interface Step {
  action: Action;
  target: Node;
}

export interface Command {
  /** Where to run it: on a server, in one of its databases, or in a shell on its host. */
  server: string;
  database: string | null;
  shell: boolean;
  text: string;
}

const CALLS_SPELLED_OUT = 3;

/** Why a cancel would not make this session let go, or null if it would. */
export function whyCancelFails(scene: Scene | null, session: Node): string | null {
  if (isIdle(session.backend!)) return 'a cancel does nothing to an idle session';
  if (session.backend!.type === 'walsender' && !session.wait) return 'a cancel would leave it its connection';
  if (clientDirection(session)) return 'a cancel does nothing while it is blocked on its client';
  const members = scene?.sessionOf(session) ?? [session];
  if (members.some(({ contended }) => contended?.some(({ type }) => type === 'advisory'))) {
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

export function lossOf(scene: Scene | null, { action, target }: Step): string {
  if (action === 'resume' || action === 'release') return 'nothing';
  if (action === 'roll back')
    return 'its changes; if its transaction manager decided to commit, use COMMIT PREPARED instead';
  const { backend, wait } = target;
  if (backend!.type === 'autovacuum worker') return 'this vacuum run, which starts again later';
  if (backend!.waitEvent?.name === 'SyncRep' || wait?.kind === 'standby') {
    return 'replication: the commit stands here but is not on the standby, and a failover would lose it';
  }
  if (backend!.type === 'walsender') return 'its replication connection, which its client may open again';
  const age = ageOf(target, backend!.transactionStartedAt);
  const wrote = (scene?.sessionOf(target) ?? [target]).some((member) => member.backend!.hasTransactionId);
  const contents = wrote ? 'with any changes in it' : 'which has written nothing';
  const transaction =
    age === null
      ? backend!.state === 'idle'
        ? 'its session-level locks'
        : 'any open transaction'
      : `its ${duration(age)} old transaction, ${contents}`;
  const buildsIndex =
    !isIdle(backend!) &&
    /^\s*(create\s+(unique\s+)?index|reindex)\b.{0,80}\bconcurrently\b/is.test(backend!.query ?? '');
  return `${action === 'cancel' ? 'its statement' : 'its connection'} and ${transaction}${buildsIndex ? ', and may leave an invalid index' : ''}${target.caller ? `; the statement of ${target.caller.label} fails with it` : ''}`;
}

export function commandFor(action: Action, targets: Node[]): Command {
  const { instance, prepared } = targets[0]!;
  const pids = targets.map((target) => target.backend?.pid);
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
  const call = action === 'cancel' ? 'pg_cancel_backend' : 'pg_terminate_backend';
  const text =
    pids.length <= CALLS_SPELLED_OUT
      ? `SELECT ${pids.map((pid) => `${call}(${pid})`).join(', ')};`
      : `SELECT ${call}(pid) FROM unnest(ARRAY[${pids.join(', ')}]) AS pid;`;
  return { ...command, text };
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
