import { distinct } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import { loadOverTime, summariseTime, type Load, type Slotted } from '../activity/summary.js';
import { addTo } from '../activity/use-table.js';
import type { TimeKind } from '../activity/use.js';
import type { Recording } from '../recording/reader.js';
import { extentOf, readRecording } from './from-recordings.js';
import { periodOf, within, type PeriodOptions } from './period.js';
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

export function assembleReport(recordings: Recording[], options: AssembleOptions): Report {
  const extent = spanning(recordings.map(extentOf));
  const period = within(periodOf(options, extent), extent);
  const ranking = new Ranking();
  const read = recordings.map((recording) => readRecording(recording, period, ranking, options));
  const accounts = read.map(({ account }) => account);
  return {
    ...period,
    sources: recordings.map(({ path }) => ({ name: path, format: 'recording' })),
    hasTimes: true,
    totals: ranking.totals,
    incidents: ranking.incidents,
    ...timeOf(accounts, period),
    notes: distinct(read.flatMap(({ notes }) => notes)),
  };
}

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
