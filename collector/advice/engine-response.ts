import { distinct } from '../../agent/collections.js';
import { rulesOf } from '../engines/engines.js';
import { ruleOf, rulesAmong } from '../engines/wait-kinds.js';
import type { WaitRule } from '../engines/wait-rule.js';
import { wantedLock } from '../graph/claims.js';
import { productOf } from '../graph/describe.js';
import type { FindingGraph } from '../graph/findings.js';
import type { Node } from '../graph/node.js';
import { reliesOnQueue } from '../graph/queues.js';
import { preventsWraparound } from '../graph/statements.js';
import { duration } from '../text/words.js';

/** Time for the detector to wake and for its victim to roll back. */
const DETECTOR_MARGIN_MILLIS = 500;

const WRAPAROUND =
  'This vacuum prevents wraparound, so unlike other autovacuums it will not yield. If it is cancelled, it comes back.';

/** Whether the engine will end it by itself. */
export function engineResponseTo(finding: FindingGraph, lastedMillis: number): string | null {
  const { kind, roots, blocked, behind } = finding;
  const replay = (kind === 'blocked' ? blocked : roots).find(({ backend }) => backend?.type === 'startup');
  if (replay && kind !== 'orphaned' && replay.wait!.kind !== 'server-process')
    return standbyResponse(replay, kind);
  if (kind === 'blocked') return roots.some(preventsWraparound) ? WRAPAROUND : null;
  const { engine } = roots[0]!.instance;
  const product = engine ? productOf(engine.version) : 'The engine';
  const never = `${product} will not detect this.`;
  if (kind === 'deadlock') return detectorResponse(finding, product, lastedMillis) ?? never;
  const [recovery, other] = distinct(
    roots.flatMap((root) => behind.get(root) ?? []).map((node) => ruleOf(node)?.recovery ?? ''),
  );
  return recovery && other === undefined ? `${product} ${recovery}.` : never;
}

function detectorResponse(deadlock: FindingGraph, product: string, lastedMillis: number): string | null {
  const { roots, cycle } = deadlock;
  const { instance } = roots.find(wantedLock) ?? roots[0]!;
  const isSeenBy = (detector: WaitRule['seenBy'][number]): boolean =>
    rulesAmong(roots).every(({ seenBy }) => seenBy.includes(detector));
  const locks = roots.filter(({ wait }) => wait!.kind === 'lock');
  const isLocal = isSeenBy('local detector') && roots.every((root) => root.instance === instance);
  if ((isLocal || rulesOf(instance).isLocalCycle(cycle)) && roots.some(wantedLock)) {
    const timeout = instance.engine?.deadlockTimeoutMillis ?? 1000;
    if (
      lastedMillis > timeout + DETECTOR_MARGIN_MILLIS &&
      locks.every(({ wait }) => wait!.timing !== 'up to')
    )
      return `${product} has not ended it after deadlock_timeout (${duration(timeout)}): these sessions have a longer one, or are stopped.`;
    const how = reliesOnQueue(roots)
      ? 'reorder the lock queue, or else abort one of them,'
      : 'abort one of them';
    return `${product} will ${how} once it has waited for deadlock_timeout (${duration(timeout)}, unless the session set its own).`;
  }
  return instance.engine && isSeenBy('global detector') ? rulesOf(instance).globalResponse(deadlock) : null;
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
