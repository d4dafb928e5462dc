import { isIdle } from '../../../agent/observation/types.js';
import { ageOf, fullLabel } from '../../graph/describe.js';
import { isProcess, type Node, type Process, type Waiting } from '../../graph/node.js';
import { FIRM_MILLIS, isLockWaiter, mostOf } from '../../graph/queues.js';
import { duration, listOf } from '../../text/words.js';
import type { QueueRule } from '../wait-rule.js';

export function raiseLimit({ wait }: Waiting): string | null {
  if (!wait.limit) return null;
  const { setting, size } = wait.limit;
  return `Raise ${setting} above ${size} for ${wait.object} and RELOAD PgBouncer, if the server can take more sessions. Nobody loses work, but the new connections may fill up in the same way`;
}

export function timeoutHint({ instance }: Node): string {
  const millis = instance.pooler!.waitTimeoutMillis;
  return millis === null
    ? 'PgBouncer lets its clients queue for ever: query_wait_timeout is 0.'
    : `PgBouncer disconnects a client that has queued for ${duration(millis)} (query_wait_timeout).`;
}

/** What the clients do with their turn is what sets the pool's pace. */
function paceOf(holders: Process[]): string {
  if (holders.length === 0)
    return "Add the pool's server to waitgraph's command line, to see what its sessions do with their turns";
  if (mostOf(holders, ({ backend }) => backend.state === 'idle'))
    return 'Disconnect sooner, or pool by transaction: clients keep their server connections while they idle';
  if (mostOf(holders, ({ backend }) => isIdle(backend)))
    return 'Commit sooner: clients keep their server connections while they idle inside transactions';
  return mostOf(holders, isLockWaiter)
    ? "Relieve the locks that the pool's sessions wait for. A larger pool would only add to their queue"
    : "Speed up the statements that the pool's sessions run, or send fewer of them";
}

export const POOL_QUEUE: QueueRule = {
  noun: 'client',
  subjectOf: ({ instance, wait }) => ({ name: wait.object!, place: instance.server }),
  timeInQueue: ({ wait }) => ({ millis: wait.waitedMillis ?? 0, timing: 'exact' }),
  advise(waiter, nodes) {
    const holders = nodes.filter(isProcess);
    const resting = holders.filter(
      (node) => isIdle(node.backend) && (ageOf(node, node.backend.stateChangedAt) ?? 0) >= FIRM_MILLIS,
    );
    const remedies = [paceOf(holders), raiseLimit(waiter) ?? []].flat();
    if (resting.length === 0) return { remedies };
    return {
      hint: `${resting.length} of its ${holders.length} server connections have idled for ${duration(FIRM_MILLIS)} or more, so the rest do all the work.`,
      remedies: [`Have the clients of ${listOf(resting.map(fullLabel))} commit or disconnect`, ...remedies],
    };
  },
};
