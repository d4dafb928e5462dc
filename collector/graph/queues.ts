import { distinct } from '../../agent/collections.js';
import { isIdle, type Backend } from '../../agent/observation/types.js';
import { redactLiterals } from '../text/redact.js';
import { isGroup, ownerOf, targetsOf, type Node, type Process, type Waiting } from './node.js';
import { reachable } from './reduce.js';
import { inSameStatement } from './wait-graph.js';

/** A holder that has been in the way for this long is not about to leave. */
export const FIRM_MILLIS = 5000;
/** Statements that wait less than this in a moving queue are ordinary work. */
export const CONTENDED_MILLIS = 1000;

export const mostOf = <T>(nodes: T[], test: (node: T) => boolean): boolean =>
  nodes.filter(test).length * 2 > nodes.length;

export const isLockWaiter = ({ wait }: Node): boolean => wait?.kind === 'lock';

/** Whether one of these conflicts with no holder, and waits only for its place in a queue. */
export const reliesOnQueue = (waiters: Waiting[]): boolean =>
  waiters.some(({ wait }) => wait.kind === 'lock' && wait.queue?.holders.length === 0);

export const hasStatementOf = ({ backend }: Process, waiter: Node): boolean =>
  redactLiterals(backend.query ?? '') === redactLiterals(ownerOf(waiter).backend?.query ?? '');

/** Its transaction began before its statement. */
export const isInBlock = ({ transactionStartedAt, queryStartedAt }: Backend): boolean =>
  (transactionStartedAt ?? Infinity) < (queryStartedAt ?? 0);

const workOf = (backend: Backend | undefined): number | null | undefined =>
  backend?.transactionStartedAt ?? backend?.queryStartedAt;

/** It is in another transaction than in the look before, or outside a transaction, has run another statement. */
export const hasMovedOn = ({ backend, earlier }: Node): boolean => workOf(backend) !== workOf(earlier);
export const hadWaited = ({ earlier }: Node): boolean => earlier?.waitEvent?.type === 'Lock';
export const stayedInQueue = (waiter: Node): boolean => hadWaited(waiter) && inSameStatement(waiter);

/** The sessions that have what these wait for, at this instant. The first in line for a row is no holder of it. */
export function holdersFor(waiters: Waiting[]): Node[] {
  const direct = waiters.flatMap(({ wait }) => wait.queue?.holders ?? wait.on);
  const all = reachable<Node>(
    direct,
    (node) => node.passingHolders ?? (isGroup(node) ? targetsOf(node) : []),
  );
  const queued = new Set<Node>(waiters.map(ownerOf));
  return distinct([...all].filter(({ backend, prepared }) => backend ?? prepared).map(ownerOf)).filter(
    (node) => !queued.has(node),
  );
}

/** What the holders do with their turn is what sets a queue's pace. */
export function paceOf(holders: Node[]): string {
  if (mostOf(holders, ({ backend }) => backend !== undefined && isIdle(backend)))
    return 'Commit sooner: the holders idle inside their transactions';
  if (mostOf(holders, isLockWaiter))
    return 'Take this lock last: the holders wait for other locks while they have it';
  return 'Take this lock last, or shorten what follows it: the holders run statements while they have it';
}
