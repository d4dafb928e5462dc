import type { Node } from './node.js';

const HEAD_CHARACTERS = 2048;

/** The start of the statement, without the comments that frameworks put before it. */
const headOf = ({ backend }: Node): string =>
  (backend?.query ?? '').slice(0, HEAD_CHARACTERS).replace(/^(\s|--.*|\/\*[^]*?\*\/)*/, '');

const runs =
  (pattern: RegExp) =>
  (node: Node): boolean =>
    node.backend?.state === 'active' && pattern.test(headOf(node));

export const buildsIndexConcurrently = runs(
  /^(create\s+(unique\s+)?index\s+|reindex\b[^]{0,80}\b)concurrently\b/i,
);
export const outwaitsReaders = runs(
  /^(drop\s+index\s+concurrently\b|alter\s+table\b[^]*\bdetach\s+partition\b[^]*\bconcurrently\b)/i,
);
export const finalizesDetach = runs(/^alter\s+table\b[^]*\bdetach\s+partition\b[^]*\bfinalize\b/i);
export const createsSlot = runs(/^create_replication_slot\b|\bpg_create_logical_replication_slot\b/i);
export const vacuums = runs(/^(vacuum\b|autovacuum:)/i);
export const copies = runs(/^copy\b/i);
export const preventsWraparound = runs(/^autovacuum:.*\(to prevent wraparound\)/);

const tidies = runs(/^(analy[sz]e|reindex|cluster)\b/i);

/** Work that no user is waiting for. */
export const isMaintenance = (node: Node): boolean =>
  [vacuums, tidies, buildsIndexConcurrently, outwaitsReaders, finalizesDetach, createsSlot].some((is) =>
    is(node),
  );

export const endsBlock = runs(
  /(^|;\s*)(commit|end|rollback|abort|prepare\s+transaction)(\s+(work|transaction|'[^']*'))?[\s;]*$/i,
);
const opensBlock = runs(/(^|;)\s*(begin|start\s+transaction)\b/i);

/** Whether its transaction is known to end with its statement, with nothing more from its client. */
export function commitsByItself(node: Node): boolean {
  const { type, transactionStartedAt, queryStartedAt } = node.backend!;
  if (type !== null && type !== 'client backend') return true;
  const isFirstStatement = transactionStartedAt !== null && transactionStartedAt === queryStartedAt;
  return endsBlock(node) || buildsIndexConcurrently(node) || (isFirstStatement && !opensBlock(node));
}

/** No view tells an advisory lock of the session from one of the transaction. */
export const takesOnlyTransactionLocks = runs(/^(?![^]*advisory_lock)[^]*advisory_xact_lock/i);
