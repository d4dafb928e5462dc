import { TimeAccount, type Stretch } from '../activity/account.js';
import { addTo } from '../activity/use-table.js';
import { judgeAll } from '../recording/cursor.js';
import type { Recording } from '../recording/reader.js';
import { Skimmer } from '../recording/skimmer.js';
import { count, duration } from '../text/words.js';
import type { Ranking } from './ranking.js';
import { RecordedIncidents, type RecordedOptions } from './recorded-incidents.js';

const BLIND_SPOTS_KEPT = 10;

export const extentOf = ({ startedAt, endedAt }: Recording): Stretch => ({ from: startedAt, until: endedAt });

/** Reads a period of a recording once. Its incidents go to `ranking`. */
export function readRecording(
  recording: Recording,
  period: Stretch,
  ranking: Ranking,
  options: RecordedOptions & { stuckAfter?: number },
): { account: TimeAccount; notes: string[] } {
  const account = new TimeAccount();
  const blindSpots = new Set<string>();
  const unseenMillis = new Map<string, number>();
  let incidents: RecordedIncidents | undefined;
  let lastAt: number | undefined;
  let gapMillis = 0;
  const skimmer = new Skimmer(recording, period);
  for (const step of judgeAll(recording, options.stuckAfter, period, skimmer)) {
    if ('events' in step) continue;
    const { verdict, followsGap } = step;
    const millis = verdict.takenAt - (lastAt ?? verdict.takenAt);
    if (!incidents || followsGap) {
      incidents?.finish('It was still going on when the recording broke off.');
      incidents = new RecordedIncidents(
        ranking,
        lastAt ?? Math.max(period.from, recording.startedAt),
        options,
      );
      gapMillis += millis;
    }
    incidents.next(verdict);
    account.add(verdict);
    for (const { server, failure } of verdict.instances)
      if (failure !== null && !followsGap) addTo(unseenMillis, server, millis);
    for (const { what, minor } of verdict.blindSpots)
      if (!minor && blindSpots.size < BLIND_SPOTS_KEPT) blindSpots.add(what);
    lastAt = verdict.takenAt;
  }
  incidents?.finish(
    `It was still going on when the ${period.until < recording.endedAt ? 'period' : 'recording'} ended.`,
  );
  const notes = [
    ...recording.warnings.map((warning) => `${warning}.`),
    ...(lastAt === undefined ? [`${recording.path} has no look in this period.`] : []),
    ...(gapMillis > 0
      ? [`${recording.path} has gaps of ${duration(gapMillis)} in all, which were not recorded.`]
      : []),
    ...(skimmer.skipped > 0
      ? [
          `Where nothing was stuck, the time is estimated from a sample, which leaves out ${count(skimmer.skipped, 'look')}.`,
        ]
      : []),
    ...[...unseenMillis].map(([server, millis]) => `${server} could not be read for ${duration(millis)}.`),
    ...[...blindSpots].map((what) => `Blind spot: ${what}`),
  ];
  return { account, notes };
}
