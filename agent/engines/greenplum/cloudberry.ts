import { wantedWith, type Adapter } from './adapter.js';
import { greenplum7, GREENPLUM7_WANTED } from './greenplum7.js';

/** Written against the source; not run. Each transport extends the common structs, in a shared library. */
export const cloudberry: Adapter = {
  ...greenplum7,
  libraries: ['interconnect.so'],
  wanted: wantedWith({
    ...GREENPLUM7_WANTED,
    structs: [
      ...GREENPLUM7_WANTED.structs,
      ...['ChunkTransportStateEntryUDP', 'ChunkTransportStateEntryTCP', 'MotionConnUDP', 'MotionConnTCP'],
    ],
  }),
  entryType: { udp: 'ChunkTransportStateEntryUDP', tcp: 'ChunkTransportStateEntryTCP' },
  connectionType: { udp: 'MotionConnUDP', tcp: 'MotionConnTCP' },
  entryPrefix: 'entry.',
  connectionPrefix: 'mConn.',
};
