import { InputError } from '../../agent/errors.js';
import type { Stretch } from '../activity/account.js';
import { clockTimes } from '../recording/moment.js';
import { millisIn } from '../text/durations.js';

export interface PeriodOptions {
  since?: string;
  until?: string;
}

const HALF_A_DAY_MILLIS = 43_200_000;
const hasDate = (text: string): boolean => /^\s*\d{4}-/.test(text);
const iso = (time: number): string => new Date(time).toISOString();

export const describeExtent = ({ from, until }: Stretch): string => `from ${iso(from)} to ${iso(until)}`;

/** Whether a bound means something only once it is known when the input starts and ends. */
export const needsExtent = ({ since, until }: PeriodOptions): boolean =>
  [since, until].some((text) => text !== undefined && !hasDate(text));

/** What `--since` and `--until` mean. A bound may lie outside the input. */
export function periodOf({ since, until }: PeriodOptions, extent: Stretch = { from: 0, until: 0 }): Stretch {
  const period = {
    from: since === undefined ? -Infinity : boundOf(since.trim(), extent).time,
    until: Infinity,
  };
  if (until !== undefined) {
    const { time, slack } = boundOf(until.trim(), extent);
    period.until = time + slack;
  }
  if (period.from > period.until)
    throw new InputError(`--since is after --until: the period would run ${describeExtent(period)}`);
  return period;
}

/** The part of the input that is in the period. */
export function within(period: Stretch, extent: Stretch): Stretch {
  const [from, until] = [Math.max(period.from, extent.from), Math.min(period.until, extent.until)];
  if (from > until)
    throw new InputError(`nothing is in that period: the input runs ${describeExtent(extent)}`);
  return { from, until };
}

function boundOf(text: string, extent: Stretch): { time: number; slack: number } {
  const { from, until } = extent;
  if (text === 'start' || text === 'end') return { time: text === 'start' ? from : until, slack: 0 };
  const offset = millisIn(text.replace(/^[+-]/, ''));
  if (offset !== undefined) {
    if (!/^[+-]/.test(text))
      throw new InputError(`write +${text} to count from the start, or -${text} to count back from the end`);
    return { time: text.startsWith('-') ? until - offset : from + offset, slack: 0 };
  }
  const near = { startedAt: from, endedAt: until };
  if (/^\d{4}-\d\d-\d\d$/.test(text))
    return { time: clockTimes(`${text} 00:00`, near)[0]!.time, slack: 2 * HALF_A_DAY_MILLIS - 1 };
  const distance = ({ time, slack }: { time: number; slack: number }): number =>
    Math.max(0, from - time - slack, time - until);
  const [nearest, next] = clockTimes(text, near).sort((a, b) => distance(a) - distance(b));
  if (next && distance(next) === 0)
    throw new InputError(`"${text}" needs a date: the input runs ${describeExtent(extent)}`);
  return nearest!;
}
