import type { Look } from '../../agent/observation/types.js';
import { addClientWaits } from '../engines/postgresql/waits/client.js';
import { addConnectionWaits } from '../engines/postgresql/waits/connection.js';
import { dropCursorWaits } from '../engines/greenplum/cursors.js';
import { addDispatchWaits } from '../engines/greenplum/waits/dispatch.js';
import { addLaterWaits } from '../engines/postgresql/waits/lock/in-turn.js';
import { addLightweightLockWaits } from '../engines/postgresql/waits/lwlock.js';
import { addLockWaits } from '../engines/postgresql/waits/lock/contended.js';
import { addMotionWaits } from '../engines/greenplum/motions.js';
import { addMovingQueues } from '../engines/postgresql/waits/lock/moving-queues.js';
import { addParallelWaits } from '../engines/postgresql/waits/parallel.js';
import { addPinWaits } from '../engines/postgresql/waits/buffer-pin.js';
import { addRecoveryConflicts } from '../engines/postgresql/waits/recovery-conflict.js';
import { addResourceGroupWaits } from '../engines/greenplum/waits/resource-group.js';
import { addSafeSnapshotWaits } from '../engines/postgresql/waits/safe-snapshot.js';
import { addServerProcessWaits, addSignalBarrierWaits } from '../engines/postgresql/waits/server-process.js';
import { addSharedScanWaits } from '../engines/greenplum/waits/shared-scan.js';
import { addSlotWaits } from '../engines/postgresql/waits/replication-slot.js';
import { addStandbyWaits, followStandbys } from '../engines/postgresql/waits/standby.js';
import { addTitleWaits, addUnknownWaits, reportFrozenProcesses } from '../engines/postgresql/waits/unknown.js';
import { addWriterWaits } from '../engines/greenplum/waits/shared-snapshot.js';
import { WaitGraph } from '../graph/wait-graph.js';

const INSTANCE_RULES = [addLockWaits, addResourceGroupWaits, addTitleWaits];

/** In order: a process keeps the first wait that a rule gives it. */
const SCENE_RULES = [
  addStandbyWaits,
  addMotionWaits,
  addSharedScanWaits,
  addWriterWaits,
  addClientWaits,
  addDispatchWaits,
  addConnectionWaits,
  addPinWaits,
  addSafeSnapshotWaits,
  addRecoveryConflicts,
  addLightweightLockWaits,
  addSlotWaits,
  addSignalBarrierWaits,
  addParallelWaits,
  followStandbys,
  addServerProcessWaits,
  addUnknownWaits,
  addLaterWaits,
  dropCursorWaits,
  addMovingQueues,
  reportFrozenProcesses,
];

/** The wait-for graph of the waits that lasted, with no progress, from one look to the next. */
export function buildGraph(before: Look | undefined, now: Look): WaitGraph {
  const graph = new WaitGraph(before, now);
  for (const instance of now.instances) for (const rule of INSTANCE_RULES) rule(graph, instance);
  for (const rule of SCENE_RULES) rule(graph);
  return graph;
}
