import { largest } from '../../agent/collections.js';
import type { Stretch } from '../../collector/activity/account.js';
import { duration } from '../../collector/text/words.js';
import { markup, type Markup } from './html-markup.js';

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 3, 5, 10, 15, 20, 30].map((step) => step * unit)),
  ...[1, 2, 3, 4, 6, 12].map((step) => step * HOUR),
];
/** How many labels fit on a wide axis, and on half of one. Fewer do if they have fractions of a second. */
const ROOM = { wide: 12, half: 6 };
/** A label needs half as much again as its text, since one at an end is moved inwards. */
const CHARACTER_PIXELS = 11.5;
const PHONE_PIXELS = 300;
/** An axis that is narrower than the one of these that it needs shows only the labels that fit a phone. */
export const AXIS_WIDTHS = [300, 400, 550, 700, 900, 1150];

export const percentIn = ({ from, until }: Stretch, time: number): number =>
  (100 * (time - from)) / Math.max(1, until - from);

function clockText(time: number, step: number, length: number): string {
  const text = new Date(time).toISOString().replace('T', ' ');
  if (step >= DAY) return text.slice(5, 10);
  if (step >= MINUTE) return length > DAY && time % DAY === 0 ? text.slice(5, 10) : text.slice(11, 16);
  return text.slice(11, step < 10 ? 23 : step < 100 ? 22 : step < SECOND ? 21 : 19);
}

const lengthText = (millis: number): string =>
  millis < 10 * SECOND ? `${millis / SECOND}s` : duration(millis);

/** Labels at round times of the clock, or else at round lengths from the start. */
export function ticksOver(stretch: Stretch, hasTimes: boolean, width: 'wide' | 'half'): Markup {
  const length = Math.max(1, stretch.until - stretch.from);
  const step =
    STEPS.find((each) => length / each < ROOM[width] * (hasTimes && each < SECOND ? 0.75 : 1)) ??
    DAY * Math.ceil(length / DAY / (ROOM[width] - 1));
  const origin = hasTimes ? 0 : stretch.from;
  const first = Math.ceil((stretch.from - origin) / step) * step + origin;
  const times = Array.from(
    { length: Math.floor((stretch.until - first) / step) + 1 },
    (_, at) => first + at * step,
  );
  const textOf = (time: number): string =>
    hasTimes ? clockText(time, step, length) : lengthText(time - origin);
  const pixels = (length / step) * largest(times.map((time) => textOf(time).length)) * CHARACTER_PIXELS;
  const every = Math.ceil(pixels / PHONE_PIXELS);
  const labels = times.map((time, index) => {
    const [left, text] = [percentIn(stretch, time), textOf(time)];
    const half = text.length / 2;
    return markup`<div${index % every > 0 && markup` class="minor"`}><i style="left:${left}%"></i><span style="left:clamp(${half}ch,${left}%,100% - ${half}ch)">${text}</span></div>`;
  });
  return markup`<div class="ticks needs-${AXIS_WIDTHS.find((each) => each >= pixels) ?? largest(AXIS_WIDTHS)}">${labels}</div>`;
}
