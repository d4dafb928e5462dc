import { productOf } from '../../graph/describe.js';
import type { FindingGraph } from '../../graph/findings.js';
import type { Node } from '../../graph/node.js';
import { isLockWaiter, reliesOnQueue } from '../../graph/queues.js';
import { duration } from '../../text/words.js';
import type { DetectorRules } from '../engine-rules.js';
import { preventsWraparound } from './statements.js';

/** Time for the detector to wake and for its victim to roll back. */
const DETECTOR_MARGIN_MILLIS = 500;

const WRAPAROUND =
  'This vacuum prevents wraparound, so unlike other autovacuums it will not yield. If it is cancelled, it comes back.';

function standbyResponse({ instance }: Node, kind: FindingGraph['kind']): string | null {
  if (kind === 'deadlock')
    return 'The standby looks for such a deadlock after deadlock_timeout, and cancels the query in it.';
  const delay = instance.replication?.standbyDelayMillis;
  if (delay === undefined) return null;
  return delay === null
    ? 'Replay will wait for ever: max_standby_streaming_delay is -1.'
    : `The standby cancels what is in its way once replay is ${duration(delay)} behind (max_standby_streaming_delay).`;
}

export const DETECTOR_RULES: DetectorRules = {
  ownResponse({ kind, roots, blocked }) {
    const replay = (kind === 'blocked' ? blocked : roots).find(({ backend }) => backend?.type === 'startup');
    if (replay && kind !== 'orphaned' && replay.wait?.kind !== 'server-process')
      return standbyResponse(replay, kind);
    return kind === 'blocked' && roots.some(preventsWraparound) ? WRAPAROUND : null;
  },
  isLocalCycle: () => false,
  localResponse(instance, members, lastedMillis) {
    const timeout = instance.engine?.deadlockTimeoutMillis ?? 1000;
    const isDated = members.filter(isLockWaiter).every(({ wait }) => wait.timing !== 'up to');
    if (isDated && lastedMillis > timeout + DETECTOR_MARGIN_MILLIS)
      return `${productOf(instance)} has not ended it after deadlock_timeout (${duration(timeout)}): these sessions have a longer one, or are stopped.`;
    const how = reliesOnQueue(members)
      ? 'reorder the lock queue, or else abort one of them,'
      : 'abort one of them';
    return `${productOf(instance)} will ${how} once it has waited for deadlock_timeout (${duration(timeout)}, unless the session set its own).`;
  },
  globalResponse: () => null,
};
