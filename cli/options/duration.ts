import { InvalidArgumentError, Option } from 'commander';
import { millisIn } from '../../collector/text/durations.js';
import { duration } from '../../collector/text/words.js';

export const DAY_MILLIS = 24 * 3_600_000;

export function durationOption(
  flag: string,
  description: string,
  defaultMillis: number | undefined,
  leastMillis: number,
  mostMillis = DAY_MILLIS,
): Option {
  const option = new Option(`${flag} <duration>`, description).argParser((text) => {
    const millis = millisIn(text);
    if (millis === undefined) throw new InvalidArgumentError('Write it like 500ms, 30s or 10m.');
    if (millis < leastMillis || millis > mostMillis)
      throw new InvalidArgumentError(`It must be from ${duration(leastMillis)} to ${duration(mostMillis)}.`);
    return millis;
  });
  return defaultMillis === undefined ? option : option.default(defaultMillis, duration(defaultMillis));
}
