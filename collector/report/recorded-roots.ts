import { groupBy } from '../../agent/collections.js';
import { lockObjectOf } from '../../agent/engines/postgresql/sql/lock-object.js';
import { shown } from '../activity/waiter-tally.js';
import { postgresRulesOf } from '../engines/engines.js';
import { subjectOf } from '../engines/locks.js';
import { unquoted } from '../engines/postgresql/sql/identifiers.js';
import { wantedLock } from '../graph/claims.js';
import { applicationOf, nameOf, predicateOf, waitClause } from '../graph/describe.js';
import { isProcess, ownerOf, type Node, type SeenTransaction } from '../graph/node.js';
import { isLockWaiter } from '../graph/queues.js';
import type { ShowQuery } from '../text/redact.js';
import type { Finding } from '../verdict/verdict.js';
import { LIMITS, type PastSide, type Root } from './report.js';
import type { Addresses } from './servers.js';

/** One for each session, however many processes it has, under a key that outlasts a change of its name. */
export function rootsOf(finding: Finding, addresses: Addresses, showQuery: ShowQuery): Map<string, Root> {
  const roots = new Map<string, Root>();
  for (const [owner, [node]] of [...groupBy(finding.roots, ownerOf)].slice(0, LIMITS.roots)) {
    const takers = owner.seen?.statements.filter(({ tookLock }) => tookLock) ?? [];
    roots.set(addresses.keyOf(owner, owner.id), {
      name: nameOf(owner),
      pid: owner.backend?.pid ?? null,
      application: applicationOf(owner) || null,
      state: stateOf(node),
      statement: shown(owner.backend?.query, showQuery),
      lockStatement: shown(takers[0]?.query, showQuery),
      lockNote: lockNoteOf(owner.seen?.lock, takers.length),
      isSuspect: finding.suspects.includes(node),
    });
  }
  return roots;
}

/** The sessions round a deadlock, each with what the looks caught of its transaction. */
export function sidesOf({ cycle }: Finding): PastSide[] {
  return [...groupBy(cycle.filter(isProcess), ownerOf)].slice(0, LIMITS.roots).map(([owner, parts]) => {
    const waiter = parts.find(isLockWaiter);
    const lock = waiter && wantedLock(waiter);
    const subject = waiter && subjectOf(waiter);
    const table = subject?.tableName ?? (lock && lockObjectOf(lock).relation?.name);
    return {
      who: nameOf(owner),
      application: applicationOf(owner) || null,
      statement: owner.backend.query,
      subject:
        subject?.kind === 'rows'
          ? 'rows'
          : lock?.type === 'relation'
            ? 'table'
            : lock?.type === 'advisory'
              ? 'advisory'
              : 'other',
      // A pattern's advice is by PostgreSQL's modes. Without one, it has the finding's.
      mode: (postgresRulesOf(owner.instance) && lock?.mode) ?? '',
      object: lock?.object ?? '',
      table: unquoted(table ?? '').at(-1) ?? null,
      earlier: (owner.seen?.statements.slice(0, -1) ?? []).map(({ query }) => query),
    };
  });
}

const stateOf = (node: Node): string =>
  (node.owner ? `has ${node.label}, which ` : '') + (node.wait ? waitClause(node) : predicateOf(node));

function lockNoteOf(origin: SeenTransaction['lock'] | undefined, candidates: number): string | null {
  if (origin === 'before')
    return `The lock was already held when the transaction was first seen${candidates > 0 ? ', so an earlier statement may have taken it' : ''}.`;
  if (origin === 'between') return 'The lock appeared between two looks, with no likely statement seen.';
  if (!origin) return null;
  return candidates > 1
    ? `That is inferred: it is the first of ${candidates} statements that may have taken it.`
    : 'Which statement took it is inferred from when the lock appeared.';
}
