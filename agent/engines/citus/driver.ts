import type { SqlFacts } from '../postgresql/sql/reading.js';
import type { EngineDriver } from '../postgresql/family/driver.js';
import { POSTGRESQL_DRIVER } from '../postgresql/driver.js';
import { CitusCluster } from './cluster.js';
import { originOf } from './origin.js';
import { recogniseCitus } from './session.js';

/** Each node is a PostgreSQL server, and is read, signalled and probed as one. */
export const CITUS_DRIVER: EngineDriver<SqlFacts> = {
  ...POSTGRESQL_DRIVER,
  name: 'Citus',
  families: ['citus'],
  recognise: recogniseCitus,
  watch: (target, named, { engine }) => new CitusCluster(target, named, engine),
  // One that was stopped between two commands still looks idle.
  host: { ...POSTGRESQL_DRIVER.host, mattersWhileIdle: (backend) => originOf(backend) !== undefined },
};
