import { SocketAddress } from 'node:net';
import { readProc } from './process.js';

export interface TcpSocket {
  /** As a descriptor's link shows it: `socket:[1234]`. */
  link: string;
  localAddress: () => string;
  localPort: number;
  remotePort: number;
  listening: boolean;
  unreadBytes: number;
  /** Data was sent again for lack of an acknowledgement, which a merely full receiver never causes. */
  retransmitting: boolean;
}

const STATE_LISTEN = '0A';
const TIMER_RETRANSMIT = '01';

/** The TCP sockets of a process's network namespace. */
export function tcpSockets(pid: number | 'self'): TcpSocket[] {
  const lines = ['tcp', 'tcp6'].flatMap((file) =>
    (readProc(`${pid}/net/${file}`) ?? '').split('\n').slice(1, -1),
  );
  return lines.map((line) => {
    const [, address, localPort, , remotePort, state, , unread, timer, , retransmits, , , inode] = line
      .trim()
      .split(/:?\s+|:/);
    return {
      link: `socket:[${inode}]`,
      localAddress: () => formatAddress(address!),
      localPort: parseInt(localPort!, 16),
      remotePort: parseInt(remotePort!, 16),
      listening: state === STATE_LISTEN,
      unreadBytes: parseInt(unread!, 16),
      retransmitting: timer === TIMER_RETRANSMIT && parseInt(retransmits!, 16) > 0,
    };
  });
}

/** The kernel prints addresses as little-endian 32-bit words. */
function formatAddress(hex: string): string {
  const bytes = Buffer.from(hex, 'hex').swap32();
  if (bytes.length === 4) return bytes.join('.');
  return new SocketAddress({ family: 'ipv6', address: bytes.toString('hex').replace(/(.{4})(?!$)/g, '$1:') })
    .address;
}

export function unixSocketLinks(matches: (path: string) => boolean): string[] {
  return (readProc('self/net/unix') ?? '').split('\n').flatMap((line) => {
    const [, inode, path] = /^(?:\S+\s+){6}(\d+) (\/.*)$/.exec(line) ?? [];
    return path && matches(path) ? [`socket:[${inode}]`] : [];
  });
}
