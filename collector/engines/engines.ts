import type { Engine, Instance } from '../../agent/observation/types.js';
import { CITUS } from './citus/rules.js';
import type { EngineRules } from './engine-rules.js';
import { GREENPLUM } from './greenplum/rules.js';
import { PGBOUNCER } from './pgbouncer/rules.js';
import { POSTGRESQL } from './postgresql/rules.js';

const ENGINES: Record<Engine['family'], EngineRules> = {
  postgresql: POSTGRESQL,
  citus: CITUS,
  greenplum6: GREENPLUM,
  greenplum7: GREENPLUM,
  cloudberry: GREENPLUM,
  pgbouncer: PGBOUNCER,
};

/** A server that has never answered is known only by its process titles, which PostgreSQL's rules read. */
export const rulesOf = ({ engine }: Instance): EngineRules => ENGINES[engine?.family ?? 'postgresql'];
