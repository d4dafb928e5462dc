import { wantedLock } from '../graph/claims.js';
import type { Node } from '../graph/node.js';
import { AVOID_SHARED_SCAN } from '../engines/greenplum/waits/shared-scan.js';
import { preventsWraparound } from '../graph/statements.js';
import type { FindingGraph } from '../graph/findings.js';
import { duration } from '../text/words.js';
import { sessionsOf } from '../graph/describe.js';
import { hasWait } from './summary.js';

/** Time for the detector to wake and for its victim to roll back. */
const DETECTOR_MARGIN_MILLIS = 500;

const AVOID_MOTION_DEADLOCK =
  "To avoid it, keep a slice from reading two motions by turns: write the subquery as a join, store one side in a temporary table, or make the subquery's table DISTRIBUTED REPLICATED";

const WRAPAROUND =
  'This vacuum prevents wraparound, so unlike other autovacuums it will not yield. If it is cancelled, it comes back.';

/** Whether the engine will end a deadlock by itself. */
export function engineResponseTo(
  { kind, roots, blocked, behind, cycle }: FindingGraph,
  lastedMillis: number,
): string | null {
  const replay = (kind === 'blocked' ? blocked : roots).find(({ backend }) => backend?.type === 'startup');
  if (replay && kind !== 'orphaned' && replay.wait!.kind !== 'server-process')
    return standbyResponse(replay, kind);
  if (kind === 'blocked') return roots.some(preventsWraparound) ? WRAPAROUND : null;
  const { engine } = roots[0]!.instance;
  const product = engine?.version.split(' ')[0] ?? 'The engine';
  const never = `${product} will not detect this.`;
  if (kind === 'orphaned') {
    // A blocked sender keeps asking, and a receiver that has left answers with a stop.
    const onlySenders = roots.every(
      (root) => behind.get(root)?.every(({ wait }) => wait!.kind === 'motion-send') ?? true,
    );
    return onlySenders
      ? `${product} recovers from one lost stop message within seconds, but not if they keep being lost.`
      : never;
  }

  const locks = roots.filter(({ wait }) => wait!.kind === 'lock');
  const reliesOnQueue = locks.some(({ wait }) => wait!.queue?.holders.length === 0);
  const withinLockManager = roots.every(
    ({ wait, instance }) =>
      instance === roots[0]!.instance && /^(lock|parallel|resource-queue)$/.test(wait!.kind),
  );
  if ((withinLockManager || isWithinOneSegment(cycle)) && hasWait(roots, 'lock', 'resource-queue')) {
    const timeout = engine?.deadlockTimeoutMillis ?? 1000;
    if (
      lastedMillis > timeout + DETECTOR_MARGIN_MILLIS &&
      roots.every(({ wait }) => wait!.timing !== 'up to' || wait!.kind !== 'lock')
    ) {
      return `${product} has not ended it after deadlock_timeout (${duration(timeout)}): these sessions have a longer one, or are stopped.`;
    }
    const how = reliesOnQueue ? 'reorder the lock queue, or else abort one of them,' : 'abort one of them';
    return `${product} will ${how} once it has waited for deadlock_timeout (${duration(timeout)}, unless the session set its own).`;
  }
  const isOneCluster = roots[0]!.instance.cluster !== null && !hasWait(roots, 'connection', 'client');
  if (
    !isOneCluster ||
    sessionsOf(roots).length === 1 ||
    reliesOnQueue ||
    cycle.some(isDroppedByDetector) ||
    hasWait(roots, 'resource-queue', 'resource-group')
  )
    return never;
  const period = engine?.globalDetectorPeriodMillis;
  return period
    ? `${product}'s global deadlock detector should cancel one of them within ${duration(period)}.`
    : `${product} will not detect this: its global deadlock detector is off.`;
}

/** The chain passes through the coordinator backends, but the executors that hold the locks wait for each other too. */
function isWithinOneSegment(cycle: Node[]): boolean {
  const executors = cycle.filter(({ wait }) => wait!.kind !== 'dispatch');
  return executors.every(
    ({ wait, instance }) =>
      wait!.kind === 'lock' && instance === executors[0]!.instance && (instance.segment ?? -1) >= 0,
  );
}

/** Greenplum's detector expects a lock that can go early to do so, unless its holder waits on the same instance. */
function isDroppedByDetector(waiter: Node, index: number, cycle: Node[]): boolean {
  const lock = waiter.wait!.kind === 'lock' && wantedLock(waiter);
  if (!lock || lock.type === 'transactionid' || (lock.type === 'relation' && lock.heldToEnd !== false))
    return false;
  return cycle[(index + 1) % cycle.length]!.wait!.kind !== 'lock';
}

function standbyResponse({ instance }: Node, kind: FindingGraph['kind']): string | null {
  if (kind === 'deadlock')
    return 'The standby looks for such a deadlock after deadlock_timeout, and cancels the query in it.';
  const delay = instance.replication?.standbyDelayMillis;
  if (delay === undefined) return null;
  return delay === null
    ? 'Replay will wait for ever: max_standby_streaming_delay is -1.'
    : `The standby cancels what is in its way once replay is ${duration(delay)} behind (max_standby_streaming_delay).`;
}

/** How to keep it from happening again, where the cause is the plan or the like. */
export function preventionOf({ kind, roots }: FindingGraph): string | null {
  const advice = (nodes: Node[]): string | undefined => nodes.find((node) => node.gone)?.explanation?.advice;
  if (kind !== 'deadlock') return advice(roots) ? `${advice(roots)}.` : null;
  if (hasWait(roots, 'buffer-pin') && !roots.some(({ backend }) => backend?.type === 'startup'))
    return 'To avoid it, close cursors before a statement that conflicts with VACUUM.';
  if (hasWait(roots, 'connection'))
    return 'To bound it, set lock_timeout for the role or in the options that the connection uses.';
  if (sessionsOf(roots).length > 1) return null;
  if (hasWait(roots, 'parallel'))
    return 'To avoid it, set enable_parallel_hash = off for this query, and report the plan as a bug.';
  return `${hasWait(roots, 'shared-scan') ? AVOID_SHARED_SCAN : AVOID_MOTION_DEADLOCK}.`;
}
