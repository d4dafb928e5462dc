import type { Point, Profile, Value } from '../../probes/profile.js';
import {
  HOLDS_NO_LIGHTWEIGHT_LOCK,
  localLockAt,
  lockManager,
  numbered,
  SUCCEEDED,
} from '../../probes/lock-manager.js';

type Path = NonNullable<Value['path']>;
type Peer = Partial<Record<'peerPid' | 'peerSegment', Value>>;

const ENTRY = 'ChunkTransportStateEntry';
const int16 = (argument: number): Value => ({ argument, type: 'int16' });
/** In the motion layer, argument 2 is the transport and argument 3 the motion, which is the sending slice. */
const MOTION = int16(3);
const entryField = (field: string): Path => [
  { struct: 'ChunkTransportState', field: 'states' },
  { struct: ENTRY, field, index: MOTION, first: 1 },
];

function peerAt(argument: number, connection: Path): Peer {
  const of = (field: string): Value => ({
    argument,
    path: [...connection, { struct: 'CdbProcess', field }],
    type: 'int32',
  });
  return { peerPid: of('pid'), peerSegment: of('contentid') };
}

function motions(slice: string, hasPlainConnections: boolean): Point[] {
  const process = { struct: 'MotionConn', field: 'cdbProc' };
  const routed = (argument: number): Peer & { route: Value } => ({
    route: int16(argument),
    ...(hasPlainConnections
      ? peerAt(2, [...entryField('conns'), { ...process, index: int16(argument) }])
      : {}),
  });
  const receivingSlice = (path: Path): Value => ({
    argument: 2,
    path: [...path, { struct: slice, field: 'sliceIndex' }],
    type: 'int32',
  });
  const sending = {
    motion: MOTION,
    ...(hasPlainConnections ? { peerSlice: receivingSlice(entryField('recvSlice')) } : {}),
  };
  const receiving = { motion: MOTION, peerSlice: MOTION };
  const stop = HOLDS_NO_LIGHTWEIGHT_LOCK;
  const motionLayer: Point[] = [
    { event: 'send', function: 'SendTuple', counts: 'rows', ...sending, ...routed(5), stop },
    {
      event: 'recv',
      function: 'RecvTupleFrom',
      counts: 'rows',
      returns: [{ result: true, differs: 0 }],
      ...receiving,
      ...routed(4),
      stop,
    },
    { event: 'eos', function: 'SendEndOfStream', ...sending, stop },
    { event: 'stop', function: 'SendStopMessage', ...receiving },
  ];
  if (!hasPlainConnections) return motionLayer;
  // The UDP transport's waits are static functions, which a stripped binary lacks.
  return [
    ...motionLayer,
    {
      event: 'send',
      function: 'checkExceptions',
      optional: true,
      counts: 'sleeps',
      motion: { argument: 2, path: [{ struct: ENTRY, field: 'motNodeId' }], type: 'int32' },
      peerSlice: receivingSlice([{ struct: ENTRY, field: 'recvSlice' }]),
      ...peerAt(3, [process]),
    },
    {
      event: 'recv',
      function: 'receiveChunksUDPIFC',
      optional: true,
      counts: 'sleeps',
      returns: [],
      ...receiving,
      ...peerAt(5, [process]),
    },
  ];
}

function profile(name: string, product: string, types: string[], flows: Point[]): Profile {
  const locks = lockManager([]);
  return {
    name,
    about: `${product}: locks, resource queues and motions`,
    ...(name === 'greenplum-6' ? {} : { untested: `never run against ${product}` }),
    ...locks,
    types: numbered(types),
    points: [
      ...locks.points,
      { event: 'wait', function: 'ResProcSleep', ...localLockAt(2), granted: SUCCEEDED, refusal: 'deadlock' },
      ...flows,
    ],
  };
}

const ROWS = ['page', 'tuple', 'transactionid', 'virtualxid'];
const REST = ['object', 'resource queue', 'distributed xid', 'userlock', 'advisory'];

export const GREENPLUM_PROFILES: Profile[] = [
  profile(
    'greenplum-6',
    'Greenplum 6',
    ['relation', 'extend', ...ROWS, 'append-only segment file', ...REST],
    motions('Slice', true),
  ),
  profile(
    'greenplum-7',
    'Greenplum 7',
    ['relation', 'extend', ...ROWS, 'speculative token', ...REST, 'frozenid'],
    motions('ExecSlice', true),
  ),
  // The size of a connection depends on the transport there, so a route does not lead to its peer.
  profile(
    'cloudberry',
    'Cloudberry',
    ['relation', 'extend', 'frozenid', ...ROWS, 'spectoken', ...REST, 'applytransaction', 'warehouse'],
    motions('ExecSlice', false),
  ),
];
