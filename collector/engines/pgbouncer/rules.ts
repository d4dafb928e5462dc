import { POSTGRESQL, type PostgresRules } from '../postgresql/rules.js';
import { joinClients } from './pools.js';

/** The oldest and the newest release that were run. */
const RUN = { oldest: 11800, newest: 12600 };

/** It has no processes or locks, so the rules about those are never asked. */
export const PGBOUNCER: PostgresRules = {
  ...POSTGRESQL,
  identify: joinClients,
  abilities: [{ name: 'pools, their queued clients, and the client that each backend serves', needs: [] }],
  newestKnownBefore: ({ versionNumber }) => (versionNumber > RUN.newest ? 'PgBouncer 1.26' : null),
  isTested: ({ versionNumber }) => versionNumber >= RUN.oldest,
};
