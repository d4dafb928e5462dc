import { setTimeout as sleep } from 'node:timers/promises';
import { expect } from 'vitest';
import { Judge } from '../../dist/collector/verdict/judge.js';
import { judgeEach, judgeLooks } from '../../dist/samples/capture.js';
import { watch, withoutHost } from './servers.js';

/** Shorter than the default, to keep the tests quick. */
export const STUCK_AFTER_MILLIS = 1500;

/** What a snapshot says that begins with these looks, and takes no more of them than it needs. */
export function snapshotOf([first, ...others], stuckAfterMillis) {
  const judge = new Judge(stuckAfterMillis);
  let verdict = judge.next(first);
  for (const look of others) {
    verdict = judge.next(look);
    if (!judge.isInDoubt) break;
  }
  return verdict;
}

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
    const snapshots = looks.slice(1).map((_, from) => snapshotOf(looks.slice(from), STUCK_AFTER_MILLIS));
    expect(failures(snapshots).slice(1)).toEqual([]);
    expect(failures(judgeEach(looks, STUCK_AFTER_MILLIS).slice(3))).toEqual([]);
  }
  return judgeLooks(seen, STUCK_AFTER_MILLIS);
}
