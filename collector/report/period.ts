import { InputError } from '../../agent/errors.js';
import type { Stretch } from '../activity/account.js';
import { clipped } from '../activity/stretches.js';
import { clockTimes } from '../recording/moment.js';
import { millisIn } from '../text/durations.js';

export interface PeriodOptions {
  since?: string;
  until?: string;
}

const DAY_MILLIS = 86_400_000;
const hasDate = (text: string): boolean => /^\s*\d{4}-/.test(text);
const iso = (time: number): string => new Date(time).toISOString();

const describeExtent = ({ from, until }: Stretch): string => `from ${iso(from)} to ${iso(until)}`;

/** Whether a bound means something only once it is known when the input starts and ends. */
export const needsExtent = ({ since, until }: PeriodOptions): boolean =>
  [since, until].some((text) => text !== undefined && !hasDate(text));

/** What `--since` and `--until` mean. A bound may lie outside the input. */
export function periodOf({ since, until }: PeriodOptions, extent: Stretch = { from: 0, until: 0 }): Stretch {
  const first = since === undefined ? undefined : boundOf(since.trim(), extent);
  const last = until === undefined ? undefined : boundOf(until.trim(), extent);
  const period = { from: first?.time ?? -Infinity, until: last ? last.time + last.slack : Infinity };
  if (period.from > period.until)
    throw new InputError(`--since is after --until: the period would run ${describeExtent(period)}`);
  return period;
}

/** The part of the input that is in the period. */
export function within(period: Stretch, extent: Stretch): Stretch {
  const part = clipped(period, extent);
  if (part.from > part.until)
    throw new InputError(`nothing is in that period: the input runs ${describeExtent(extent)}`);
  return part;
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
    return { time: clockTimes(`${text} 00:00`, near)[0]!.time, slack: DAY_MILLIS - 1 };
  const distance = ({ time, slack }: { time: number; slack: number }): number =>
    Math.max(0, from - time - slack, time - until);
  const [nearest, next] = clockTimes(text, near).sort((a, b) => distance(a) - distance(b));
  if (next && distance(next) === 0)
    throw new InputError(`"${text}" needs a date: the input runs ${describeExtent(extent)}`);
  return nearest!;
}
