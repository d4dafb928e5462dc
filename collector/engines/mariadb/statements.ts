import { nameIn } from '../../../agent/engines/mariadb/lock-object.js';
import { Statement } from '../../../agent/engines/mariadb/requests.js';
import { onceFor } from '../../../agent/collections.js';
import type { Backend } from '../../../agent/observation/types.js';
import type { Process } from '../../graph/node.js';
import { redactLiterals } from '../../text/redact.js';
import type { StatementRules } from '../engine-rules.js';

/** Without its literals, so that a recording gets the same answers. */
const read = (query: string, database: string | null): Statement =>
  new Statement(redactLiterals(query), database);

const running = onceFor(({ state, query, database }: Backend) =>
  read(state === 'active' ? (query ?? '') : '', database),
);

/** Empty while it is idle. */
export const statementOf = ({ backend }: Process): Statement => running(backend);

/** No view says whether a session is in a transaction block, so only these are known to be in none. */
export function commitsByItself(session: Process): boolean {
  const { backend } = session;
  const statement = statementOf(session);
  if (statement.locksExplicitly) return false;
  if (statement.isDefinition || /^(flush|commit)$/.test(statement.verb)) return true;
  return backend.transactionStartedAt !== null && backend.transactionStartedAt === backend.queryStartedAt;
}

/** A cancel undoes one statement, and leaves the transaction around it open. */
export const mayKeepTransaction = (session: Process): boolean =>
  !commitsByItself(session) && session.backend.transactionId !== undefined;

export const STATEMENT_RULES: StatementRules = {
  isMaintenance: ({ backend }) => backend !== undefined && /^(optimize|analyze)$/.test(running(backend).verb),
  commitsByItself,
  takesOnlyTransactionLocks: () => false,
  asksForAdvisoryLock: (query) => /get_lock/i.test(query),
  rollsBack: (query) => /^\s*rollback\b/i.test(query),
  couldTake(query, lock) {
    if (lock.type === 'user lock') return /get_lock/i.test(query);
    const statement = read(query, null);
    const isNamed = statement.tables.some(({ name }) => name && `.${nameIn(lock)}`.endsWith(`.${name}`));
    return isNamed && (lock.type === 'table' || statement.writes);
  },
  loadParser: () => Promise.resolve(),
  slownessOf: () => undefined,
};
