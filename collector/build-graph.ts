import type { Look } from '../agent/observation.js';
import { addClientWaits } from './rules/clients.js';
import { addConnectionWaits } from './rules/connections.js';
import { dropCursorWaits } from './rules/cursors.js';
import { addDispatchWaits } from './rules/dispatch.js';
import { addLaterWaits } from './rules/in-turn.js';
import { addLightweightLockWaits } from './rules/lightweight-locks.js';
import { addLockWaits } from './rules/locks.js';
import { addMotionWaits } from './rules/motions.js';
import { addMovingQueues } from './rules/moving-queues.js';
import { addParallelWaits } from './rules/parallel.js';
import { addPinWaits } from './rules/pins.js';
import { addRecoveryConflicts } from './rules/recovery.js';
import { addResourceGroupWaits } from './rules/resource-slots.js';
import { addSafeSnapshotWaits } from './rules/safe-snapshots.js';
import { addServerProcessWaits, addSignalBarrierWaits } from './rules/server-processes.js';
import { addSharedScanWaits } from './rules/shared-scans.js';
import { addSlotWaits } from './rules/slots.js';
import { addStandbyWaits, followStandbys } from './rules/standbys.js';
import { addTitleWaits, addUnknownWaits, reportFrozenProcesses } from './rules/unseen.js';
import { addWriterWaits } from './rules/writers.js';
import { Scene } from './scene.js';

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
export function buildGraph(before: Look | undefined, now: Look): Scene {
  const scene = new Scene(before, now);
  for (const instance of now.instances) for (const rule of INSTANCE_RULES) rule(scene, instance);
  for (const rule of SCENE_RULES) rule(scene);
  return scene;
}
