import type { StatementLocks } from '../postgresql/prevention/lock-waits.js';
import { writesIn } from '../postgresql/sql/trees.js';

/** Greenplum builds no index concurrently, and takes its strongest lock to add a constraint. */
export const GREENPLUM_STATEMENT_LOCKS: StatementLocks = {
  hasSafeForms: false,
  writesInTurn({ instance }, { mode }, statements) {
    const changesRows = statements.some(({ tree }) =>
      writesIn(tree).some(({ event }) => event === 'update' || event === 'delete'),
    );
    return mode === 'ExclusiveLock' && changesRows && instance.engine?.globalDetectorPeriodMillis === null
      ? {
          text: 'Updates and deletes of one table take turns while the global deadlock detector is off. For heap tables, set gp_enable_global_deadlock_detector = on, and restart',
        }
      : undefined;
  },
};
