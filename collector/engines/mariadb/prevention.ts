import { APPLIER } from '../../../agent/engines/mariadb/states.js';
import { wantedLock } from '../../graph/claims.js';
import type { FindingGraph } from '../../graph/findings.js';
import { isProcess, type Node } from '../../graph/node.js';
import type { Measure } from '../../text/measures.js';
import { LOCK_RULES } from './locks.js';

const IN_ONE_ORDER: Measure = {
  text: 'Have these transactions take their locks in one order, and try again after error 1213',
};

function measuresFor(waiter: Node): Measure[] {
  const lock = wantedLock(waiter);
  if (!lock) return [];
  if (waiter.backend?.type === APPLIER)
    return [
      {
        text: "Keep transactions on the replica short while the primary changes a table, since the applier's change must wait for them",
      },
    ];
  if (lock.type === 'gap')
    return [
      {
        text: 'Run the transaction that locks the range under READ COMMITTED, which takes almost no gap locks',
        sql: ['SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED'],
      },
    ];
  if (lock.type === 'table level')
    return [{ text: 'Move the table to InnoDB, where readers and writers do not wait for each other' }];
  if (!LOCK_RULES.stopsWork(lock)) return [];
  const what = lock.type === 'backup' ? 'the backup' : 'the statement that locks the table';
  return [
    {
      text: `Have ${what} give up soon and try again, so that little queues behind it. ${lock.type === 'backup' ? 'In' : 'Most such statements take NOWAIT or WAIT 2; or in'} its session, first run`,
      sql: ['SET SESSION lock_wait_timeout = 2'],
      isTimeout: true,
    },
  ];
}

export const preventWait = ({ blocked }: FindingGraph): Measure[] => blocked.flatMap(measuresFor);

export function preventDeadlock({ cycle }: FindingGraph): Measure[] {
  const measures = cycle.flatMap(measuresFor);
  return measures.length > 0 ? measures : [IN_ONE_ORDER];
}

export function preventRoot(root: Node): Measure[] {
  if (root.kind === 'prepared')
    return [
      {
        text: 'Have the transaction manager finish its prepared transactions when it restarts, with XA RECOVER',
      },
    ];
  if (!isProcess(root) || root.activity !== 'idle in transaction') return [];
  return [
    {
      text: `Have the program of ${root.label} commit before it waits for anything else, even if it has only read. As a limit for new connections, run`,
      sql: ['SET GLOBAL idle_transaction_timeout = 60'],
    },
  ];
}
