import type { Look } from '../../agent/observation/types.js';
import { Tracker } from '../../collector/tracker/tracker.js';
import { linked } from '../../collector/verdict/plain.js';
import { LOOK_GAP_MILLIS } from '../../collector/watch/monitor.js';
import { report } from '../../tui/reports/formats.js';

/** Beside the judging of a larger look, compiling counts for little. */
const MOST_ROWS = 500;

/** Node compiles a function at its first call. A verdict that is thrown away does that while a snapshot has to wait anyway. */
export function warmUp(look: Look): void {
  if (look.instances.flatMap(({ backends, locks }) => [...backends, ...locks]).length > MOST_ROWS) return;
  const tracker = new Tracker();
  tracker.next(structuredClone(look));
  const { verdict } = tracker.next({ ...structuredClone(look), takenAt: look.takenAt + LOOK_GAP_MILLIS });
  report(linked(verdict), { format: 'text' });
}
