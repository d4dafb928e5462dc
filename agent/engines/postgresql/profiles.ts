import type { Condition, Point, Profile, Value } from '../../probes/profile.js';
import { lockManager, numbered } from '../../probes/lock-manager.js';

const TYPES = [
  ...['relation', 'extend', 'frozenid', 'page', 'tuple', 'transactionid', 'virtualxid'],
  ...['spectoken', 'object', 'userlock', 'advisory', 'applytransaction'],
];
/** Not a lock tag's type, which is one byte. */
const BARRIER = 256;
const IPC_CLASS = 0x08000000;

interface Version {
  /** The offset of PGPROC.pid. */
  pid: number;
  /** The offset of Port.application_name. */
  login: number;
  /** Wait events, counted within their class. */
  gather: number;
  firstBarrier: number;
  receive: number;
}

const VERSIONS: Record<number, Version> = {
  13: { pid: 52, login: 360, gather: 6, firstBarrier: 7, receive: 26 },
  14: { pid: 64, login: 360, gather: 9, firstBarrier: 10, receive: 29 },
  15: { pid: 64, login: 360, gather: 11, firstBarrier: 12, receive: 31 },
  16: { pid: 64, login: 360, gather: 11, firstBarrier: 12, receive: 33 },
  17: { pid: 60, login: 352, gather: 13, firstBarrier: 14, receive: 35 },
  18: { pid: 60, login: 416, gather: 13, firstBarrier: 14, receive: 35 },
};

function barrierNames(major: number): string[] {
  const grow = major >= 16 ? 'Reallocate' : 'Allocate';
  const steps = {
    Batch: ['Allocate', 'Elect', 'Load'],
    Build: ['Allocate', 'Elect', 'HashInner', 'HashOuter'],
    GrowBatches: [grow, 'Decide', 'Elect', 'Finish', 'Repartition'],
    GrowBuckets: [grow, 'Elect', 'Reinsert'],
  };
  return Object.entries(steps).flatMap(([stage, names]) =>
    names.sort().map((name) => `barrier Hash${stage}${name}`),
  );
}

/** Offsets in struct shm_mq, which the first field of a handle points to. */
const QUEUE = { receiver: 8, sender: 16, ringSize: 40, detached: 48 };
/** A tuple queue has 64 KiB, and a worker's error queue 16. */
const IS_TUPLE_QUEUE: Condition = { argument: 1, path: [0, QUEUE.ringSize], above: 32768 };

function parallelQuery({ pid, gather, receive }: Version): Point[] {
  const pidAt = (...path: number[]): Value => ({ argument: 1, path: [...path, pid], type: 'int32' });
  const weAre = (end: number): Condition => ({ argument: 1, path: [0, end], equals: { variable: 'MyProc' } });
  const sleepsIn = (event: 'send' | 'recv', waitEvent: number): Point => ({
    event,
    function: 'WaitLatch',
    when: [{ argument: 4, type: 'uint32', equals: IPC_CLASS + waitEvent }],
    counts: 'sleeps',
    returns: [],
  });
  return [
    {
      event: 'wait',
      function: 'BarrierArriveAndWait',
      // With no wait event, it steps through a barrier that nobody else has joined.
      when: [{ argument: 2, type: 'uint32', differs: 0 }],
      key: [{ argument: 2, type: 'uint32' }],
      type: { constant: BARRIER },
    },
    sleepsIn('recv', gather),
    sleepsIn('recv', receive),
    sleepsIn('send', receive + 1),
    {
      event: 'send',
      function: 'shm_mq_send',
      when: [IS_TUPLE_QUEUE],
      counts: 'rows',
      peerPid: pidAt(0, QUEUE.receiver),
    },
    {
      event: 'recv',
      function: 'TupleQueueReaderNext',
      counts: 'rows',
      returns: [{ result: true, differs: 0 }],
      peerPid: pidAt(0, 0, QUEUE.sender),
    },
    {
      event: 'eos',
      function: 'shm_mq_detach',
      when: [IS_TUPLE_QUEUE, weAre(QUEUE.sender)],
      peerPid: pidAt(0, QUEUE.receiver),
    },
    {
      event: 'stop',
      function: 'shm_mq_detach',
      when: [
        IS_TUPLE_QUEUE,
        weAre(QUEUE.receiver),
        { argument: 1, path: [0, QUEUE.sender], differs: 0 },
        { argument: 1, path: [0, QUEUE.detached], type: 'uint8', equals: 0 },
      ],
      peerPid: pidAt(0, QUEUE.sender),
    },
  ];
}

export const POSTGRESQL_PROFILES: Profile[] = Object.entries(VERSIONS).map(([text, version]) => {
  const major = Number(text);
  // 17 alone calls ProcSleep for requests that will not wait.
  const locks = lockManager(major === 17 ? [{ argument: 3, type: 'uint8', equals: 0 }] : []);
  return {
    name: `postgresql-${major}`,
    about: `PostgreSQL ${major}: locks, tuple queues and barriers`,
    ...(major === 14 || major === 16 ? { untested: `never run against PostgreSQL ${major}` } : {}),
    ...locks,
    loginApplication: version.login,
    types: { ...numbered(major >= 16 ? TYPES : TYPES.slice(0, -1)), barrier: BARRIER },
    objects: numbered(barrierNames(major), IPC_CLASS + version.firstBarrier),
    points: [...locks.points, ...parallelQuery(version)],
  };
});
