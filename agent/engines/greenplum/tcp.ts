import type { Inspector, Struct } from '../../host/binary/program.js';
import type { TcpSocket } from '../../host/proc/sockets.js';
import type { Sleep } from '../../host/proc/syscall.js';
import type { ListPeers } from '../../observation/peer-lists.js';
import type { Peer, SendWait } from '../../observation/types.js';
import type { Adapter } from './adapter.js';
import { backlogOf, checkedPeer, type MotionState, type OpenMotion } from './interconnect.js';

/** Waits on the TCP interconnect, from the sockets that the process sleeps on. */
export function readTcpState(
  inspector: Inspector,
  adapter: Adapter,
  motions: OpenMotion[],
  sleep: Sleep,
  socketOf: (fd: number) => TcpSocket | undefined,
  list: ListPeers,
): MotionState {
  const field = (connection: Struct, name: string): number => connection.get(adapter.connectionPrefix + name);
  const socket = (connection: Struct): TcpSocket | undefined => socketOf(field(connection, 'sockfd'));
  const peerOf = (connection: Struct): Peer => {
    const process = inspector.struct('CdbProcess', field(connection, 'cdbProc'));
    return checkedPeer(process.get('contentid'), process.get('pid'));
  };
  const hasUnread = (connection: Struct): boolean =>
    field(connection, 'sockfd') >= 0 &&
    field(connection, 'recvBytes') + (socket(connection)?.unreadBytes ?? 0) > 0;
  const backlog = backlogOf(motions, hasUnread, peerOf, list);

  const [readable, writable] = [new Set(sleep.readable), new Set(sleep.writable)];
  for (const { interconnect, id: motion, sending, merging, connections } of motions) {
    const among = (fds: Set<number>): Struct[] =>
      connections.filter(
        (connection) => field(connection, 'cdbProc') !== 0 && fds.has(field(connection, 'sockfd')),
      );
    const full = among(writable);
    const awaited = full.length > 0 ? full : among(readable);
    if (awaited.length === 0) continue;
    const progress = awaited.map((connection) => field(connection, 'recvBytes')).join('/');
    const peers = list(awaited.map(peerOf));
    if (!sending)
      return { wait: { kind: 'receive', interconnect, motion, merging, senders: peers }, progress, backlog };
    const wait: SendWait = {
      kind: 'send',
      interconnect,
      motion,
      // A sender that only reads has sent everything, and waits for each receiver to close its end.
      endOfStream: full.length === 0,
      needs: 'all',
      receivers: peers,
      unacknowledged: list(awaited.filter((connection) => socket(connection)?.retransmitting).map(peerOf)),
    };
    return { wait, progress, backlog };
  }
  return { wait: null, progress: '', backlog };
}
