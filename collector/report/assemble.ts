import { distinct } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import { loadOverTime, summariseTime, type Load, type Slotted } from '../activity/summary.js';
import { addTo } from '../activity/use-table.js';
import type { TimeKind } from '../activity/use.js';
import type { LoggedTime } from '../logs/logged-time.js';
import type { Recording } from '../recording/reader.js';
import { extentOf, readRecording } from './from-recordings.js';
import { extentsOfLogs, readLogs } from './from-logs.js';
import { needsExtent, periodOf, within, type PeriodOptions } from './period.js';
import { Ranking } from './ranking.js';
import type { RecordedOptions } from './recorded-incidents.js';
import type { Report } from './report.js';

export interface AssembleOptions extends RecordedOptions, PeriodOptions {
  stuckAfter?: number;
}

const CHART_STEPS = 120;

const spanning = (extents: Stretch[]): Stretch => ({
  from: Math.min(...extents.map(({ from }) => from)),
  until: Math.max(...extents.map(({ until }) => until)),
});

export async function assembleReport(
  recordings: Recording[],
  logPaths: string[],
  options: AssembleOptions,
): Promise<Report> {
  const recorded = recordings.map(extentOf);
  const known = [
    ...recorded,
    ...(logPaths.length > 0 && needsExtent(options) ? await extentsOfLogs(logPaths) : []),
  ];
  const wanted = periodOf(options, known.length > 0 ? spanning(known) : undefined);
  const ranking = new Ranking();
  const read = recordings.map((recording) => readRecording(recording, wanted, ranking, options));
  const logs = logPaths.length > 0 ? await readLogs(logPaths, wanted, ranking, options.showQuery) : undefined;
  const period = within(
    wanted,
    spanning([...recorded, ...(logs?.hasTimes || read.length === 0 ? logs!.extents : [])]),
  );
  return {
    ...period,
    sources: [
      ...recordings.map(({ path }) => ({ name: path, format: 'recording' })),
      ...(logs?.sources ?? []),
    ],
    hasTimes: read.length > 0 || logs!.hasTimes,
    totals: ranking.totals,
    incidents: ranking.incidents,
    ...(read.length > 0
      ? timeOf(
          read.map(({ account }) => account),
          period,
        )
      : loggedTimeOf(logs!.time, period)),
    notes: distinct([...read.flatMap(({ notes }) => notes), ...(logs?.notes ?? [])]),
  };
}

const loggedTimeOf = (time: LoggedTime, period: Stretch): Pick<Report, 'load' | 'time'> => ({
  load: time.load(period, CHART_STEPS).map((sessions) => new Map([['Lock', sessions]])),
  time: summariseTime({ slots: [time.total({ ...period, until: Math.max(period.until, period.from + 1) })] }),
});

/** Accounts may be of different servers at one time, or of one server at different times. */
function timeOf(accounts: Slotted[], period: Stretch): Pick<Report, 'load' | 'time'> {
  const loads = accounts.map((account) => loadOverTime(account, period, CHART_STEPS));
  const load = Array.from({ length: CHART_STEPS }, (_, step): Load => {
    const parts = loads.map((each) => each[step]).filter((part) => part !== null);
    const sum = new Map<TimeKind, number>();
    for (const [kind, sessions] of parts.flatMap((part) => [...part!])) addTo(sum, kind, sessions);
    return parts.length > 0 ? sum : null;
  });
  const time = summariseTime({ slots: accounts.flatMap(({ slots }) => slots) });
  return { load, time: { ...time, watchedMillis: Math.min(time.watchedMillis, period.until - period.from) } };
}
