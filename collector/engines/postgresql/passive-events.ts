import type { EventClass } from '../../graph/node.js';
import { EventTable } from '../events.js';

/** The wait events that need nobody. Every other is listed by the kind of wait that it stands for. */
export const PASSIVE_EVENTS = new EventTable<EventClass>(
  {
    'WalSenderWaitForWal WalReceiverWaitStart': 'idle',
    'PgSleep RecoveryApplyDelay RecoveryRetrieveRetryInterval WalSummarizerError': 'timer',
    'BaseBackupThrottle CheckpointWriteDelay CommitDelay VacuumDelay VacuumTruncate SpinDelay':
      'ends by itself',
    // It gives up at the timeout that its caller passed.
    BackendTermination: 'ends by itself',
  },
  { Activity: 'idle', IO: 'ends by itself' },
);
