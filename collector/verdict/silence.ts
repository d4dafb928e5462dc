import { largestGroups } from '../../agent/collections.js';
import { OWN_APPLICATION } from '../../agent/observation/types.js';
import { takesSlot } from '../graph/connection-slots.js';
import { ageOf } from '../graph/describe.js';
import { isProcess, type Node, type Process } from '../graph/node.js';
import { clientNameOf } from '../notices/exhausted-pools.js';
import { duration } from '../text/words.js';

/** Fewer connections are no pool. */
const SMALLEST_POOL = 3;

/** Whoever asks why their application hangs should know that it has not asked the server for anything. */
export function silenceAmong(nodes: Node[], leastMillis: number): string | undefined {
  const sessions = nodes
    .filter(isProcess)
    .filter(({ backend, owner }) => !owner && takesSlot(backend) && backend.application !== OWN_APPLICATION);
  const silenceOf = (some: Process[]): string | undefined => {
    const millis = some.reduce(
      (least, node) =>
        Math.min(
          least,
          node.backend.state === 'idle' ? (ageOf(node, node.backend.stateChangedAt) ?? -1) : -1,
        ),
      Infinity,
    );
    return some.length > 0 && millis >= Math.max(leastMillis, 1000) ? duration(millis) : undefined;
  };
  const inTheClient = 'so any wait may be in the client.';
  const ofAll = silenceOf(sessions);
  if (ofAll)
    return `No statement has reached the server for ${ofAll}, on ${sessions.length > 1 ? `any of its ${sessions.length} open connections` : 'its one open connection'}, ${inTheClient}`;
  const [[name, pool] = []] = largestGroups(sessions, clientNameOf);
  const ofPool = pool && pool.length >= SMALLEST_POOL && silenceOf(pool);
  return ofPool
    ? `No statement has reached the server for ${ofPool} on the ${pool.length} connections of ${name}, ${inTheClient}`
    : undefined;
}
