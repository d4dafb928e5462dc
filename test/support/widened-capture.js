import { readCapture } from '../../dist/samples/capture.js';

/** The captured motion deadlock, with its third segment copied to make 500. */
export function widenedMotionDeadlock() {
  const looks = readCapture('motion-deadlock');
  for (const look of looks) {
    const original = look.instances.find(({ segment }) => segment === 2);
    const added = Array.from({ length: 497 }, (_, index) => index + 3);
    look.instances.push(
      ...added.map((segment) => ({
        ...structuredClone(original),
        segment,
        peerLists: {},
        server: `copy:${segment}`,
      })),
    );
    const widen = (peers) =>
      peers.push(
        ...peers
          .filter(({ segment }) => segment === 2)
          .flatMap((peer) => added.map((segment) => ({ ...peer, segment }))),
      );
    for (const { peerLists = {} } of look.instances) Object.values(peerLists).forEach(widen);
  }
  return looks;
}
