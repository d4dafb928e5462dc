import { createHash } from 'node:crypto';
import type { Instance, Peer, PeerListKey } from './types.js';

export type ListPeers = (peers: Peer[]) => PeerListKey;

/** The key depends on the peers alone, so agents on different hosts agree on it. */
export function peerListsOf(instance: Instance): ListPeers {
  return (peers) => {
    if (peers.length === 0) return '';
    const text = peers.map(({ segment, pid }) => `${segment}:${pid}`).join();
    const key = createHash('sha256').update(text).digest('hex').slice(0, 16);
    (instance.peerLists ??= {})[key] ??= peers;
    return key;
  };
}

/** Leaves each list with the first instance that has it. */
export function dropRepeatedLists(instances: Instance[]): void {
  const seen = new Set<PeerListKey>();
  for (const instance of instances) {
    const fresh = Object.entries(instance.peerLists ?? {}).filter(([key]) => !seen.has(key));
    for (const [key] of fresh) seen.add(key);
    if (fresh.length > 0) instance.peerLists = Object.fromEntries(fresh);
    else delete instance.peerLists;
  }
}
