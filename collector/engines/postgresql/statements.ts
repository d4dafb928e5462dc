import { lockObjectOf } from '../../../agent/engines/postgresql/sql/lock-object.js';
import type { Lock } from '../../../agent/observation/types.js';
import type { Node, Process } from '../../graph/node.js';
import { redactLiterals } from '../../text/redact.js';
import type { StatementRules } from '../engine-rules.js';
import { loadParser } from './sql/parser.js';
import { slownessOf } from './unindexed-keys.js';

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

const MAINTENANCE = [vacuums, tidies, buildsIndexConcurrently, outwaitsReaders, finalizesDetach, createsSlot];

export const endsBlock = runs(
  /(^|;\s*)(commit|end|rollback|abort|prepare\s+transaction)(\s+(work|transaction|'[^']*'))?[\s;]*$/i,
);
const opensBlock = runs(/(^|;)\s*(begin|start\s+transaction)\b/i);

export function commitsByItself(node: Process): boolean {
  const { type, transactionStartedAt, queryStartedAt } = node.backend;
  if (type !== null && type !== 'client backend') return true;
  const isFirstStatement = transactionStartedAt !== null && transactionStartedAt === queryStartedAt;
  return endsBlock(node) || buildsIndexConcurrently(node) || (isFirstStatement && !opensBlock(node));
}

/** Literals are left out, so that a recording gets the same answer. */
function couldTake(query: string, lock: Lock): boolean {
  const wordsOf = (text: string): string =>
    ` ${text
      .toLowerCase()
      .match(/[\p{L}\p{N}_$]+/gu)
      ?.join(' ')} `;
  const words = wordsOf(redactLiterals(query));
  if (lock.type === 'advisory') return words.includes('advisory');
  const onlyReads =
    /^ (select|with|table|values|show|set|begin|savepoint|release) /.test(words) &&
    !/ (insert|update|delete|merge|share|lock|alter|drop|create|truncate) /.test(words);
  if (onlyReads && lock.mode !== 'AccessShareLock') return false;
  if (lock.type !== 'relation') return true;
  const { relation } = lockObjectOf(lock);
  return relation !== undefined && words.includes(wordsOf(relation.nameInSchema));
}

export const STATEMENT_RULES: StatementRules = {
  isMaintenance: (session) => MAINTENANCE.some((is) => is(session)),
  commitsByItself,
  // No view tells an advisory lock of the session from one of the transaction.
  takesOnlyTransactionLocks: runs(/^(?![^]*advisory_lock)[^]*advisory_xact_lock/i),
  asksForAdvisoryLock: (query) => /advisory\w*_lock/i.test(query),
  rollsBack: (query) => /^\s*(rollback|abort)\b/i.test(query),
  couldTake,
  loadParser,
  slownessOf,
};
