import { distinct } from '../../agent/collections.js';
import type { Backend, Lock } from '../../agent/observation/types.js';
import { isNotifyLock, NOTIFY_LOCK } from '../../agent/engines/postgresql/sql/names.js';
import { redactLiterals } from '../text/redact.js';
import { lockGroupsOf, locksOf, tagColumns, wantedLock } from './claims.js';
import { ageOf } from './describe.js';
import { isGroup, ownerOf, targetsOf, type Node, type Timing } from './node.js';
import { reachable } from './reduce.js';
import { inSameStatement } from './wait-graph.js';

/** A holder that has been in the way for this long is not about to leave. */
export const FIRM_MILLIS = 5000;
/** Statements that wait less than this in a moving queue are ordinary work. */
export const CONTENDED_MILLIS = 1000;

export const mostOf = (nodes: Node[], test: (node: Node) => boolean): boolean =>
  nodes.filter(test).length * 2 > nodes.length;

/** What sessions queue for, as a person would name it. */
export interface QueueSubject {
  kind: 'rows' | 'relation' | 'extension' | 'notify' | 'advisory' | 'other';
  name: string;
}

export const isLockWaiter = ({ wait }: Node): boolean => wait?.kind === 'lock';

/** Whether one of these conflicts with no holder, and waits only for its place in a queue. */
export const reliesOnQueue = (waiters: Node[]): boolean =>
  waiters.some(({ wait }) => wait!.kind === 'lock' && wait!.queue?.holders.length === 0);

/** The lock table names one version of a row, or a transaction, and both change at every turn. The table does not. */
export function subjectOf(waiter: Node): QueueSubject | undefined {
  const lock = wantedLock(waiter);
  if (!lock) return undefined;
  if (lock.type === 'object' && isNotifyLock(tagColumns(lock))) return { kind: 'notify', name: NOTIFY_LOCK };
  if (/^(tuple|transactionid|spectoken|speculative token)$/.test(lock.type)) {
    const table = tableWrittenBy(waiter);
    if (table) return { kind: 'rows', name: `rows of ${table}` };
  }
  const kinds: Record<string, QueueSubject['kind']> = {
    relation: 'relation',
    extend: 'extension',
    advisory: 'advisory',
  };
  return { kind: kinds[lock.type] ?? 'other', name: lock.object };
}

function tableWrittenBy(waiter: Node): string | undefined {
  const locks = locksOf(waiter);
  const tables = locks.filter(
    ({ type, mode, object }) =>
      type === 'relation' &&
      /^Row(Exclusive|Share)Lock$/.test(mode) &&
      !/^(index|sequence|view) /.test(object),
  );
  const tuple = locks.find(({ type }) => type === 'tuple');
  if (tuple) return tables.find((table) => tagColumns(table).relation === tagColumns(tuple).relation)?.object;
  // The table may be among those that a summary only counts.
  if (lockGroupsOf(waiter).some(({ mode }) => /^Row(Exclusive|Share)Lock$/.test(mode))) return undefined;
  if (tables.length < 2) return tables[0]?.object;
  // Its transaction has written to several, so the one that its statement names first is the best guess.
  const statement = (ownerOf(waiter).backend!.query ?? '').toLowerCase().split(/[^\p{L}\p{N}_$]+/u);
  const place = ({ object }: Lock): number =>
    statement.indexOf(
      object
        .slice(object.lastIndexOf('.') + 1)
        .replaceAll('"', '')
        .toLowerCase(),
    );
  const named = tables.filter((table) => place(table) >= 0).sort((a, b) => place(a) - place(b));
  return (named[0] ?? tables[0]!).object;
}

export const hasStatementOf = ({ backend }: Node, waiter: Node): boolean =>
  redactLiterals(backend!.query ?? '') === redactLiterals(ownerOf(waiter).backend!.query ?? '');

/** Its transaction began before its statement. */
export const isInBlock = ({ transactionStartedAt, queryStartedAt }: Backend): boolean =>
  (transactionStartedAt ?? Infinity) < (queryStartedAt ?? 0);

const workOf = (backend: Backend | undefined): number | null | undefined =>
  backend?.transactionStartedAt ?? backend?.queryStartedAt;

/** It is in another transaction than in the look before, or outside a transaction, has run another statement. */
export const hasMovedOn = ({ backend, earlier }: Node): boolean => workOf(backend) !== workOf(earlier);
export const hadWaited = ({ earlier }: Node): boolean => earlier?.waitEvent?.type === 'Lock';
export const stayedInQueue = (waiter: Node): boolean => hadWaited(waiter) && inSameStatement(waiter);

/** A wait for a row begins anew at each turn, so a statement that was in a queue in both looks has waited since it began, at most. */
export function timeInQueue(waiter: Node): { millis: number; timing: Timing } {
  const { wait, backend } = waiter;
  const startsAnew = /^(tuple|transactionid)$/.test(wantedLock(waiter)?.type ?? '');
  const statementMillis = ageOf(waiter, backend!.queryStartedAt);
  return startsAnew && statementMillis !== null && stayedInQueue(waiter)
    ? { millis: statementMillis, timing: 'up to' }
    : { millis: wait!.waitedMillis ?? 0, timing: wait!.timing };
}

/** The sessions that have what these wait for, at this instant. The first in line for a row is no holder of it. */
export function holdersFor(waiters: Node[]): Node[] {
  const direct = waiters.flatMap(({ wait }) => wait!.queue?.holders ?? wait!.on);
  const all = reachable(direct, (node) => node.passingHolders ?? (isGroup(node) ? targetsOf(node) : []));
  const queued = new Set(waiters.map(ownerOf));
  return distinct([...all].filter(({ backend, prepared }) => backend ?? prepared).map(ownerOf)).filter(
    (node) => !queued.has(node),
  );
}
