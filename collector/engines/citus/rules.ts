import { POSTGRESQL, type PostgresRules } from '../postgresql/rules.js';
import { globalResponse, isWithinOneNode, routeAcross } from './detectors.js';
import { joinSessions } from './sessions.js';
import { keeperOf, preparedAdvice } from './transactions.js';
import { markWorkerWaits } from './worker-wait.js';

const TESTED_RELEASE = /^Citus 13\./;

export const CITUS: PostgresRules = {
  ...POSTGRESQL,
  identify(graph, instances) {
    joinSessions(graph, instances);
    POSTGRESQL.identify(graph, instances);
    markWorkerWaits(graph, instances);
  },
  activityOf: (graph, node) => (node.event === 'worker' ? 'working' : POSTGRESQL.activityOf(graph, node)),
  reportsAllWaits: ({ event }) => event !== 'worker',

  locks: { ...POSTGRESQL.locks, keeperOf },
  commands: { ...POSTGRESQL.commands, preparedAdvice },
  detectors: { ...POSTGRESQL.detectors, isLocalCycle: isWithinOneNode, globalResponse },

  partNoun: 'other node',
  routeAcross,

  isTested: (engine) => POSTGRESQL.isTested(engine) && TESTED_RELEASE.test(engine.version),
};
