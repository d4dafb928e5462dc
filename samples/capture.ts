import { fileURLToPath } from 'node:url';
import type { Look } from '../agent/observation/types.js';
import { Recording } from '../collector/recording/reader.js';
import { Tracker, type TrackerOptions, type Update } from '../collector/tracker/tracker.js';
import { linked } from '../collector/verdict/plain.js';
import type { LinkedVerdict } from '../collector/verdict/verdict.js';
import type { Sample } from './stage.js';

/** A recording of the looks that the agent took at a real server, staged as the sample of the same name. */
export const captureFile = (name: string): string =>
  fileURLToPath(new URL(`../../samples/captures/${name}.wgr`, import.meta.url));

export function readCapture(name: string): Look[] {
  const recording = new Recording(captureFile(name));
  try {
    // Looks share what did not change between them, and a caller may alter one.
    return [...recording.entries()].flatMap((entry) =>
      entry.kind === 'look' ? structuredClone(entry.look) : [],
    );
  } finally {
    recording.close();
  }
}

/** Two looks tell all about a hang that stands still. One that moves is told by time. */
export const needsHistory = ({ finding }: Pick<Sample, 'finding'>): boolean => finding === 'contended';

export function track(looks: Look[], options?: TrackerOptions): Update[] {
  const tracker = new Tracker(options);
  return looks.map((look) => tracker.next(look));
}

export const judgeEach = (looks: Look[], stuckAfter?: number): LinkedVerdict[] =>
  track(looks, { stuckAfter }).map(({ verdict }) => linked(verdict));

export const judgeLooks = (looks: Look[], stuckAfter?: number): LinkedVerdict =>
  judgeEach(looks, stuckAfter).at(-1)!;
