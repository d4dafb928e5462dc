import { distinct } from '../../agent/collections.js';
import type { Engine, Instance } from '../../agent/observation/types.js';
import { CITUS } from './citus/rules.js';
import type { EngineRules } from './engine-rules.js';
import { GREENPLUM } from './greenplum/rules.js';
import { MARIADB } from './mariadb/rules.js';
import { ORACLE } from './oracle/rules.js';
import { PGBOUNCER } from './pgbouncer/rules.js';
import { POSTGRESQL, type PostgresRules } from './postgresql/rules.js';

type Family = Engine['family'];

const POSTGRES_FAMILY = {
  postgresql: POSTGRESQL,
  citus: CITUS,
  greenplum6: GREENPLUM,
  greenplum7: GREENPLUM,
  cloudberry: GREENPLUM,
  pgbouncer: PGBOUNCER,
};

const ENGINES: Record<Family, EngineRules> = { ...POSTGRES_FAMILY, oracle: ORACLE, mariadb: MARIADB };

/** A server that has never answered is known only by its process titles, which PostgreSQL's rules read. */
const familyOf = ({ engine }: Instance): Family => engine?.family ?? 'postgresql';

export const rulesOf = (instance: Instance): EngineRules => ENGINES[familyOf(instance)];

/** For PostgreSQL's kinds of waits, which see every instance of a look. Undefined for an engine of another family. */
export const postgresRulesOf = (instance: Instance): PostgresRules | undefined =>
  (POSTGRES_FAMILY as Partial<Record<Family, PostgresRules>>)[familyOf(instance)];

/** Where a parser cannot be loaded, as without WebAssembly, there is still a verdict. */
export const loadParsers = (): Promise<unknown> =>
  Promise.allSettled(
    distinct(Object.values(ENGINES).map(({ statements }) => statements)).map((rules) => rules.loadParser()),
  );
