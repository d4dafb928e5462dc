import type { BlindSpot } from '../../observation/types.js';
import { readSql, type SqlFacts } from './sql/reading.js';
import { SqlWatch } from './sql/watch.js';
import type { EngineDriver, HostSupport } from './family/driver.js';
import { POSTGRESQL_PROFILES } from './profiles.js';
import { recognisePostgresql } from './session.js';

const NOT_LOCAL: BlindSpot = {
  what: 'stopped backends, stalled clients and stuck parallel workers cannot be told from busy ones, and connections between backends can only be inferred: the processes are not visible here',
  fix: "run waitgraph on the server's host, or add --ssh",
  lacks: 'processes',
  minor: true,
};

export const POSTGRESQL_DRIVER: EngineDriver<SqlFacts> & { host: HostSupport } = {
  name: 'PostgreSQL',
  families: ['postgresql'],
  isCluster: false,
  recognise: recognisePostgresql,
  read: readSql,
  watch: (target, named) => new SqlWatch(target, named),
  host: { unseen: NOT_LOCAL, plans: async () => (await import('./plans/tree.js')).POSTGRESQL_PLANS },
  probes: {
    profiles: POSTGRESQL_PROFILES,
    profileName: ({ versionNumber }) => `postgresql-${Math.floor(versionNumber / 10000)}`,
  },
};
