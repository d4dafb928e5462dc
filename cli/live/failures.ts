import type { Update } from '../../collector/tracker/tracker.js';
import type { Verdict } from '../../collector/verdict/plain.js';
import { failuresOf, isHopeless } from '../../collector/verdict/reach.js';
import { Monitor } from '../../collector/watch/monitor.js';
import { EXIT, warn } from '../io/process.js';

export function warnOfFailures(verdict: Pick<Verdict, 'instances'>): void {
  for (const failure of failuresOf(verdict)) warn(failure);
}

/** Takes the first look. If every server turns us away, it says why, fails the command and returns nothing. */
export async function firstLook(monitor: Monitor): Promise<Update | undefined> {
  const first = await monitor.take();
  if (!isHopeless(first.verdict)) return first;
  warnOfFailures(first.verdict);
  process.exitCode = EXIT.failed;
  return undefined;
}
