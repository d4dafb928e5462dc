import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { judgeLooks } from '../../dist/samples/capture.js';
import { watch, withoutHost } from './servers.js';

/** Shorter than the default, to keep the tests quick. */
export const STUCK_AFTER_MILLIS = 1500;

/**
 * Takes eleven looks. `check` must pass for nine of the ten snapshots that they make, and for every verdict of a
 * dashboard that has seen three of them; each with and without the host's facts. Returns the dashboard's last verdict.
 */
export async function inTenSnapshots(servers, check) {
  const seen = [];
  await watch(servers, async (monitor) => {
    for (; seen.length < 11; await sleep(500)) seen.push((await monitor.next()) && monitor.looks.at(-1));
  });
  const failures = (verdicts) =>
    verdicts.flatMap((verdict) => {
      try {
        return (check(verdict), []);
      } catch (error) {
        return `${verdict.status} ${verdict.headline}: ${error.message}`;
      }
    });
  for (const looks of [seen, seen.map(withoutHost)]) {
    const verdicts = (from) =>
      looks.slice(1).map((_, index) => judgeLooks(looks.slice(from(index), index + 2), STUCK_AFTER_MILLIS));
    expect(failures(verdicts((index) => index)).slice(1)).toEqual([]);
    expect(failures(verdicts(() => 0).slice(2))).toEqual([]);
  }
  return judgeLooks(seen, STUCK_AFTER_MILLIS);
}
