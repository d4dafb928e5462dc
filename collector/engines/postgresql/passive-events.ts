import type { Backend } from '../../../agent/observation/types.js';

/** Who can end a wait. Each but the first three has a rule in `rules/` that finds them. */
export type EventRule =
  | { by: 'nobody: it is idle' | 'itself' | 'a timer' }
  | { by: 'lock holders' | 'pin holder' | 'far end' | 'standby' | 'serializable writers' }
  | { by: 'slot user' | 'origin user' | 'subscription workers' | 'standby queries' | 'every process' }
  | { by: 'unrecorded holder' }
  | { by: 'client'; direction: 'read' | 'write' }
  /** The other end of a message queue: a worker's leader, or one of a leader's workers. */
  | { by: 'queue peer' | 'any worker' | 'all workers'; what: string }
  | { by: 'participants'; phase: string }
  | { by: 'server process'; type: string; what: string }
  | { by: 'outside'; label: string; advice: string };

const IDLE: EventRule = { by: 'nobody: it is idle' };
const ITSELF: EventRule = { by: 'itself' };
const TIMER: EventRule = { by: 'a timer' };
const FAR_END: EventRule = { by: 'far end' };
const PIN: EventRule = { by: 'pin holder' };
const UNRECORDED: EventRule = { by: 'unrecorded holder' };

const barrier = (phase: string): EventRule => ({ by: 'participants', phase });
const serverProcess = (type: string, what: string): EventRule => ({ by: 'server process', type, what });
const shellCommand = (setting: string): EventRule => ({
  by: 'outside',
  label: `the ${setting}`,
  advice: `Find out why the ${setting} does not end; the server's log has its output`,
});

/** These types mean the same whatever the event's name, which extensions can add to. */
const BY_TYPE: Record<string, EventRule> = {
  Activity: IDLE,
  // Since PostgreSQL 19: the locks on a buffer's content, which were lightweight locks.
  Buffer: UNRECORDED,
  BufferPin: PIN,
  IO: ITSELF,
  Lock: { by: 'lock holders' },
  LWLock: UNRECORDED,
};

/** The newest PostgreSQL whose events are all here. */
export const NEWEST_POSTGRESQL = 19;

/** Every other event since PostgreSQL 13. Several names in one key share a rule. */
const BY_NAME: Record<string, EventRule> = {
  // Buffer
  BufferCleanup: PIN,

  // Client
  'ClientRead GssOpenServer SslOpenServer': { by: 'client', direction: 'read' },
  'ClientWrite WalSenderWriteData': { by: 'client', direction: 'write' },
  'LibpqWalReceiverConnect LibpqWalReceiverReceive': FAR_END,
  WaitForStandbyConfirmation: { by: 'standby' },
  WalSenderWaitForWal: IDLE,
  WaitForWalReplay: {
    by: 'outside',
    label: 'the replay of WAL up to its LSN',
    advice:
      'Compare the LSN in its WAIT FOR with pg_last_wal_replay_lsn(), and find out why this standby is behind',
  },
  'WaitForWalFlush WaitForWalWrite': {
    by: 'outside',
    label: 'the writing of WAL up to its LSN',
    advice:
      'Check that the primary has reached the LSN in its WAIT FOR, and that any standby still receives WAL',
  },

  // Extension
  'Extension DblinkConnect DblinkGetConnect DblinkGetResult': FAR_END,
  'PostgresFdwConnect PostgresFdwGetResult PostgresFdwCleanupResult': FAR_END,

  // IO that another process does
  AioIoCompletion: UNRECORDED,

  // IPC: parallel query
  ExecuteGather: { by: 'any worker', what: 'a row from any of its workers' },
  MessageQueueReceive: { by: 'queue peer', what: 'the next row of one worker, to merge in order' },
  MessageQueueSend: { by: 'queue peer', what: 'its leader to read its tuple queue' },
  MessageQueuePutMessage: { by: 'queue peer', what: 'its leader to read its messages' },
  MessageQueueInternal: { by: 'queue peer', what: 'the other end to attach to its queue' },
  BgWorkerStartup: { by: 'all workers', what: 'its workers to start' },
  ParallelFinish: { by: 'all workers', what: 'its workers to finish' },
  BgWorkerShutdown: { by: 'all workers', what: 'its workers to exit' },
  ParallelCreateIndexScan: { by: 'all workers', what: 'its workers to scan the table' },
  ParallelBitmapScan: barrier('building the shared bitmap'),
  BtreePage: barrier("finding the index scan's next page"),
  HashBuildElect: barrier('starting the hash table'),
  HashBuildAllocate: barrier('allocating the hash table'),
  HashBuildHashInner: barrier('hashing the inner side'),
  HashBuildHashOuter: barrier('partitioning the outer side'),
  HashBatchElect: barrier('starting a batch'),
  HashBatchAllocate: barrier("allocating a batch's hash table"),
  HashBatchLoad: barrier('loading a batch'),
  HashGrowBatchesElect: barrier('starting to add batches'),
  'HashGrowBatchesAllocate HashGrowBatchesReallocate': barrier('allocating more batches'),
  HashGrowBatchesRepartition: barrier('repartitioning into more batches'),
  'HashGrowBatchesDecide HashGrowBatchesFinish': barrier('deciding whether batches may grow again'),
  HashGrowBucketsElect: barrier('starting to add buckets'),
  'HashGrowBucketsAllocate HashGrowBucketsReallocate': barrier('allocating more buckets'),
  HashGrowBucketsReinsert: barrier('moving rows into the new buckets'),

  // IPC: replication and recovery
  'AppendReady LogicalSyncData': FAR_END,
  SyncRep: { by: 'standby' },
  ReplicationSlotDrop: { by: 'slot user' },
  ReplicationOriginDrop: { by: 'origin user' },
  'LogicalSyncStateChange LogicalApplySendData LogicalParallelApplyStateChange': {
    by: 'subscription workers',
  },
  'RecoveryConflictSnapshot RecoveryConflictTablespace': { by: 'standby queries' },
  Promote: serverProcess('startup', 'recovery to end'),
  WalReceiverExit: serverProcess('walreceiver', 'the WAL receiver to exit'),
  WalReceiverWaitStart: IDLE,
  WalReceiverUpstreamCatchup: {
    by: 'outside',
    label: 'the upstream server',
    advice: 'Let the upstream server catch up with this standby, or point primary_conninfo at one that has',
  },
  RecoveryPause: {
    by: 'outside',
    label: 'the pause of recovery',
    advice:
      'If the pause is not wanted, run SELECT pg_wal_replay_resume(); at a recovery target that promotes the standby',
  },
  RestoreCommand: shellCommand('restore_command'),
  RecoveryEndCommand: shellCommand('recovery_end_command'),
  ArchiveCleanupCommand: shellCommand('archive_cleanup_command'),
  ArchiveCommand: shellCommand('archive_command'),
  BackupWaitWalArchive: serverProcess('archiver', "the backup's WAL to be archived"),
  WalSummaryReady: serverProcess('walsummarizer', 'a WAL summary'),

  // IPC: the rest
  SafeSnapshot: { by: 'serializable writers' },
  ProcSignalBarrier: { by: 'every process' },
  CheckpointStart: serverProcess('checkpointer', 'a checkpoint to start'),
  CheckpointDone: serverProcess('checkpointer', 'the checkpoint to end'),
  'BufferIo ProcArrayGroupUpdate XactGroupUpdate MultixactCreation': UNRECORDED,
  'CheckpointDelayStart CheckpointDelayComplete': UNRECORDED,
  ChecksumEnableStartcondition: {
    by: 'outside',
    label: 'a transaction from before checksums were enabled',
    advice: 'Let the transactions that were open when checksums were enabled end',
  },
  ChecksumEnableTemptableWait: {
    by: 'outside',
    label: 'a session with a temporary table from before checksums were enabled',
    advice: 'Have the sessions of that database drop their older temporary tables, or disconnect',
  },
  RepackWorkerExport: {
    by: 'outside',
    label: "the decoding of the table's changes",
    advice:
      'Look at what the REPACK decoding worker waits for; at its start, that is every transaction that has written',
  },
  // It gives up at the timeout that its caller passed.
  BackendTermination: ITSELF,

  // Timeout
  'PgSleep RecoveryApplyDelay RecoveryRetrieveRetryInterval WalSummarizerError': TIMER,
  'BaseBackupThrottle CheckpointWriteDelay CommitDelay VacuumDelay VacuumTruncate SpinDelay': ITSELF,
  RegisterSyncRequest: serverProcess('checkpointer', "room in the checkpointer's queue"),
};

// PostgreSQL 17 changed the capitals of many names.
const RULES = new Map(
  Object.entries(BY_NAME).flatMap(([names, rule]) =>
    names.split(' ').map((name) => [name.toLowerCase(), rule]),
  ),
);
const TYPE_RULES = new Map(Object.entries(BY_TYPE));

/** Undefined for no event, and for one that has no rule. */
export function ruleOf(event: Backend['waitEvent']): EventRule | undefined {
  if (!event) return undefined;
  // A lock may have the name of an event of another type.
  const named = event.type.endsWith('Lock') ? undefined : RULES.get(event.name.toLowerCase());
  return named ?? TYPE_RULES.get(event.type);
}
