import { peerListsOf } from '../../dist/agent/observation/peer-lists.js';
import { readCapture } from '../../dist/samples/capture.js';

/**
 * Two looks at a cluster whose slices wait for each other in one ring of all-to-all motions: each odd slice
 * sends to a slice that is waiting for the next odd one. Its processes are copies of captured ones.
 */
export function generatedCluster(segments, slices) {
  return readCapture('motion-deadlock').map(({ takenAt, instances: [coordinator, template] }) => {
    const executor = template.backends.find((backend) => backend.executor);
    const { interconnect } = executor.executor.memory.wait;
    const range = (length) => Array.from({ length }, (_, index) => index);
    const pidOf = (slice) => 1000 + slice;
    const list = peerListsOf(coordinator);
    const gangs = range(slices + 1).map((slice) =>
      list(range(segments).map((segment) => ({ segment, pid: pidOf(slice) }))),
    );
    const memoryOf = (slice) => {
      if (slice % 2 === 1) {
        const wait = {
          kind: 'send',
          interconnect,
          motion: slice,
          endOfStream: false,
          needs: 'any',
          receivers: gangs[slice + 1],
          unacknowledged: '',
        };
        return { wait, backlog: [] };
      }
      const motion = (slice % slices) + 1;
      return {
        wait: { kind: 'receive', interconnect, motion, merging: false, senders: gangs[motion] },
        backlog: [{ interconnect, motion: slice - 1, senders: gangs[slice - 1] }],
      };
    };
    const { memory } = coordinator.backends.find((backend) => backend.executor).executor;
    Object.assign(memory.wait, { motion: slices, senders: gangs[slices] });
    memory.dispatches = [
      range(slices).flatMap((index) =>
        range(segments).map((segment) => ({ segment, pid: pidOf(index + 1), slice: index + 1 })),
      ),
    ];
    const instanceOf = (segment) => ({
      ...template,
      server: `host${segment >> 4}:${6000 + (segment % 16)}`,
      identity: `${template.identity}/${segment}`,
      segment,
      locks: [],
      peerLists: undefined,
      backends: range(slices).map((index) => ({
        ...executor,
        pid: pidOf(index + 1),
        process: { ...executor.process },
        executor: {
          ...executor.executor,
          slice: index + 1,
          memory: { ...executor.executor.memory, progress: '0', ...memoryOf(index + 1) },
        },
      })),
    });
    return { takenAt, instances: [coordinator, ...range(segments).map(instanceOf)] };
  });
}
