import { ACTIVITY_VIEW } from './activity.js';
import { HISTORY_VIEW } from './history.js';
import { LOCKS_VIEW } from './locks.js';
import { SLICES_VIEW } from './slices.js';
import type { View } from './view.js';
import { WAITS_VIEW } from './waits.js';

/** In the order of their tabs. The first is shown at the start, and must always apply. */
export const VIEWS: View[] = [WAITS_VIEW, LOCKS_VIEW, SLICES_VIEW, HISTORY_VIEW, ACTIVITY_VIEW];
