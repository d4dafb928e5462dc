import { ACTIVITY_VIEW } from './activity.js';
import { HISTORY_VIEW } from './history.js';
import { LOCKS_VIEW } from './locks.js';
import { SLICES_VIEW } from './slices.js';
import type { View } from './view.js';
import { WAITS_VIEW } from './waits.js';

/**
 * In the order of their tabs. The first is shown at the start, and must always apply. Those that may not apply go last, so that
 * the others keep their numbers.
 */
export const VIEWS: [View, ...View[]] = [WAITS_VIEW, LOCKS_VIEW, HISTORY_VIEW, ACTIVITY_VIEW, SLICES_VIEW];
