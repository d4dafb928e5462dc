import type { Look } from '../agent/observation.js';
import { addDispatchWaits } from './rules/dispatch.js';
import { addLockWaits } from './rules/locks.js';
import { addMotionWaits } from './rules/motions.js';
import { addClientWaits, addStandbyWaits } from './rules/outside.js';
import { addParallelWaits } from './rules/parallel.js';
import { addResourceGroupWaits } from './rules/resource-slots.js';
import { addSharedScanWaits } from './rules/shared-scans.js';
import { addTitleWaits, reportUnfollowedWaits } from './rules/unseen.js';
import { Scene } from './scene.js';

const INSTANCE_RULES = [addLockWaits, addResourceGroupWaits, addTitleWaits];

/** In order: a process keeps the first wait that a rule gives it. */
const SCENE_RULES = [
  addStandbyWaits,
  addParallelWaits,
  addMotionWaits,
  addSharedScanWaits,
  addClientWaits,
  addDispatchWaits,
  reportUnfollowedWaits,
];

/** The wait-for graph of the waits that lasted, with no progress, from one look to the next. */
export function buildGraph(before: Look | undefined, now: Look): Scene {
  const scene = new Scene(before, now);
  for (const instance of now.instances) for (const rule of INSTANCE_RULES) rule(scene, instance);
  for (const rule of SCENE_RULES) rule(scene);
  return scene;
}
