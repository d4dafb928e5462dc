/** Who can have a metadata lock whose holder the server does not name. */
import { distinct } from '../../../agent/collections.js';
import { isRestrictive, MODE, waitsForGranted } from '../../../agent/engines/mariadb/lock-modes.js';
import { isInnodbLock, nameIn } from '../../../agent/engines/mariadb/lock-object.js';
import { OWN_APPLICATION, type Backend, type Instance, type Lock } from '../../../agent/observation/types.js';
import { locksOf, wantedLock } from '../../graph/claims.js';
import { isClientSession, type Process } from '../../graph/node.js';
import type { WaitGraph } from '../../graph/wait-graph.js';
import { statementOf } from './statements.js';

const SECOND = 1000;
/** One that is let in as a statement ends has begun its transaction within this time. */
const HAND_OVER_MILLIS = 100;

const isBehindMetadataLock = (node: Process): boolean => {
  const wanted = wantedLock(node);
  return wanted !== undefined && !isInnodbLock(wanted);
};

const isMonitor = ({ backend }: Process): boolean => backend.application === OWN_APPLICATION;

/** InnoDB gives the start of a transaction only to the second. */
const hadTransactionBy = ({ backend: { transactionStartedAt: start } }: Process, time: number): boolean =>
  start !== null && Math.floor(start / SECOND) * SECOND <= time;

const wasRunningBy = ({ backend }: Process, time: number): boolean =>
  backend.state === 'active' && (backend.queryStartedAt ?? 0) <= time;

/** The instrument goes on showing the mode that a lock was first taken in, as it does for LOCK TABLES … READ. */
function mayHaveUpgraded(wanted: Lock, { mode }: Lock): boolean {
  if (wanted.type === 'table level' || wanted.type === 'flush') return true;
  return isRestrictive(mode) || (mode === MODE.SR && waitsForGranted(wanted.mode, MODE.SRO));
}

/** Those that the server lists with some lock on that object, or with a fitting lock on one that no statement names. */
function listedHolders(wanted: Lock, sessions: Process[]): Process[] {
  const having = (fits: (lock: Lock) => boolean): Process[] =>
    sessions.filter((node) =>
      locksOf(node).some((lock) => lock.granted && !isInnodbLock(lock) && fits(lock)),
    );
  const onObject = having((lock) => nameIn(lock) === nameIn(wanted) && mayHaveUpgraded(wanted, lock));
  return onObject.length > 0
    ? onObject
    : having(({ type, mode }) => type === wanted.type && waitsForGranted(wanted.mode, mode));
}

/** Those whose transaction or statement could have taken it. */
function likelyHolders(wanted: Lock, sessions: Process[], since: number): Process[] {
  if (wanted.type === 'user lock') return [];
  const running = sessions.filter((node) => wasRunningBy(node, since));
  if (!isRestrictive(wanted.mode)) {
    if (wanted.type === 'backup') return [];
    const keepsOut = (node: Process): boolean =>
      wanted.type === 'table level' ? statementOf(node).writes : statementOf(node).isDefinition;
    return running.filter(keepsOut);
  }
  // One that waits as it opens its tables has had no time to take others.
  const atWork = running.filter((node) => !isBehindMetadataLock(node) && usesTables(node));
  if (wanted.type === 'backup')
    return wanted.mode === MODE.start
      ? []
      : atWork.filter((node) => statementOf(node).writes || statementOf(node).isDefinition);
  if (wanted.type === 'table level' || wanted.type === 'flush') return atWork;
  return distinct([...sessions.filter((node) => hadTransactionBy(node, since)), ...atWork]);
}

const usesTables = (node: Process): boolean =>
  !/^(select|do|show|set)$/.test(statementOf(node).verb) ||
  node.backend.transactionId !== undefined ||
  statementOf(node).tables[0]?.name !== undefined;

/**
 * The likeliest first. `since` is a time by which the wait had begun: whoever asked later has had to queue behind it.
 * Nothing marks a session that has run LOCK TABLES or taken the backup lock, so that may be any.
 * `isUnmarked` says that no transaction or statement explains the lock.
 */
export function possibleHolders(
  graph: WaitGraph,
  instance: Instance,
  wanted: Lock,
  since: number,
): { holders: Process[]; isUnmarked?: boolean } {
  const sessions = graph
    .processesOf(instance)
    .filter((node) => node.earlier && !isMonitor(node) && wantedLock(node)?.tag !== wanted.tag);
  const listed = listedHolders(wanted, sessions);
  if (listed.length > 0) return { holders: listed };
  const holds = sessions.filter(({ backend }) => backend.hold?.state.endsWith(` on ${wanted.object}`));
  if (holds.length > 0) return { holders: holds };
  const likely = likelyHolders(wanted, sessions, since);
  const { mayHaveLockedTables, outsideInnodb } = instance.mariadb ?? {};
  const mayBeUnmarked =
    mayHaveLockedTables || (wanted.type === 'table' && outsideInnodb?.includes(nameIn(wanted)));
  if (likely.length > 0 && !mayBeUnmarked) return { holders: likely };
  return { holders: distinct([...likely, ...possibleLockers(sessions)]), isUnmarked: likely.length === 0 };
}

export const possibleLockers = (sessions: readonly Process[]): Process[] =>
  sessions
    .filter((node) => isClientSession(node) && !isMonitor(node) && !isBehindMetadataLock(node))
    .sort((a, b) => (a.backend.stateChangedAt ?? 0) - (b.backend.stateChangedAt ?? 0));

/** When the last statement ended that this one may have waited for, as far as the sessions that are idle now tell. */
export function afterEarlierStatements(graph: WaitGraph, { instance, backend: own }: Process): number {
  // A new session shows the last statement id of the one that had its thread before.
  const beganEarlier = ({ pid, statementId }: Backend): boolean =>
    pid < own.pid && Number(statementId) < Number(own.statementId);
  return graph
    .processesOf(instance)
    .filter(({ backend }) => backend.state === 'idle' && beganEarlier(backend))
    .map(({ backend }) => backend.stateChangedAt!)
    .filter((endedAt) => endedAt > own.queryStartedAt!)
    .reduce((latest, endedAt) => Math.max(latest, endedAt + HAND_OVER_MILLIS), -Infinity);
}
