import type { Inspector } from '../../host/binary/program.js';
import type { Sleep } from '../../host/proc/syscall.js';
import type { ExecutorMemory, Peer } from '../../observation/types.js';
import { checkedPeer } from './interconnect.js';

const MAX_STATEMENTS = 1000;
const MAX_EXECUTORS = 1_000_000;

interface DispatchState {
  dispatches: ExecutorMemory['dispatches'];
  awaited: Peer[];
}

/**
 * A coordinator backend's executors, and those whose connections it sleeps on.
 * The two differ: the executors of an open cursor run, but nobody waits for them.
 */
export function readDispatchState(inspector: Inspector, sleep: Sleep): DispatchState {
  const polled = new Set([...sleep.readable, ...sleep.writable]);
  const state: DispatchState = { dispatches: [], awaited: [] };
  const first = inspector.pointer('open_dispatcher_handles');
  for (const handle of inspector.chain('dispatcher_handle_t', first, MAX_STATEMENTS)) {
    const dispatcher = handle.get('dispatcherState');
    const address = dispatcher && inspector.struct('CdbDispatcherState', dispatcher).get('primaryResults');
    if (!address) continue;
    const results = inspector.struct('CdbDispatchResults', address);
    const executors = inspector
      .array('CdbDispatchResult', results.get('resultArray'), results.get('resultCount'), MAX_EXECUTORS)
      .map((result) => {
        // It forgets an executor that has ended.
        if (result.get('segdbDesc') === 0) return null;
        const descriptor = inspector.struct('SegmentDatabaseDescriptor', result.get('segdbDesc'));
        const peer = checkedPeer(descriptor.get('segindex'), descriptor.get('backendPid'));
        const connection = descriptor.get('conn');
        // Greenplum 7 leaves the sockets of finished executors in its wait set.
        if (
          result.get('stillRunning') &&
          connection &&
          polled.has(inspector.struct('pg_conn', connection).get('sock'))
        )
          state.awaited.push(peer);
        return peer;
      });
    const slices = inspector.array(
      'CdbDispatchResults_SliceInfo',
      results.get('sliceMap'),
      results.get('sliceCapacity'),
      MAX_EXECUTORS,
    );
    state.dispatches.push(
      slices.flatMap((range, slice) =>
        executors
          .slice(range.get('resultBegin'), range.get('resultEnd'))
          .flatMap((peer) => (peer ? { ...peer, slice } : [])),
      ),
    );
  }
  return state;
}
