import { InputError } from '../../agent/errors.js';
import { millisIn } from '../text/durations.js';

interface Extent {
  startedAt: number;
  endedAt: number;
}

const DAY_MILLIS = 86_400_000;
/** ISO 8601, and the way that PostgreSQL and its log print a time. */
const TIME =
  /^(?:(\d{4}-\d\d-\d\d)[T ]\s*)?(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:(Z|UTC|GMT)|([+-]\d\d)(?::?(\d\d))?)?$/i;

const iso = (time: number): string => new Date(time).toISOString();

/** The time that a user means. One without a fraction stands for its whole second, as the dashboard shows it. */
export function parseMoment(given: string, extent: Extent): number {
  const text = given.trim();
  const { startedAt, endedAt } = extent;
  if (text === 'start') return startedAt;
  if (text === 'end') return endedAt;
  const offset = millisIn(text.replace(/^[+-]/, ''));
  const candidates =
    offset === undefined
      ? clockTimes(text, extent)
      : [{ time: text.startsWith('-') ? endedAt - offset : startedAt + offset, slack: 0 }];
  const inside = candidates.filter(({ time, slack }) => time + slack >= startedAt && time <= endedAt);
  const range = `the recording runs from ${iso(startedAt)} to ${iso(endedAt)}`;
  const [only] = inside;
  if (!only) throw new InputError(`there is no look at "${text}": ${range}`);
  if (inside.length > 1) throw new InputError(`"${text}" needs a date: ${range}`);
  return only.time + only.slack;
}

/** Every time near the extent that a reading of the clock may mean. */
export function clockTimes(text: string, { startedAt, endedAt }: Extent): { time: number; slack: number }[] {
  const [match, date, hour, minute, second = '00', fraction, utc, zoneHours, zoneMinutes = '00'] =
    TIME.exec(text) ?? [];
  const zone = utc ? 'Z' : zoneHours ? `${zoneHours}:${zoneMinutes}` : '';
  // With no zone, Date reads it as local time.
  const on = (day: string): number =>
    Date.parse(
      `${day}T${hour?.padStart(2, '0')}:${minute}:${second}.${(fraction ?? '').padEnd(3, '0').slice(0, 3)}${zone}`,
    );
  // Date would take 30 February for a day in March.
  if (!match || Number.isNaN(on(date ?? '2000-01-01')) || (date && !iso(Date.parse(date)).startsWith(date))) {
    throw new InputError(
      `cannot read the time "${text}"; write it like 14:03:20, 2026-12-31T14:03:20Z, +5m from the start or -30s from the end`,
    );
  }
  const days = Math.min(5, Math.ceil((endedAt - startedAt) / DAY_MILLIS) + 3);
  const dates = date
    ? [date]
    : Array.from({ length: days }, (_, day) => iso(startedAt + (day - 1) * DAY_MILLIS).slice(0, 10));
  return dates.map((day) => ({ time: on(day), slack: fraction ? 0 : 999 }));
}
