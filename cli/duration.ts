import { InvalidArgumentError, Option } from 'commander';
import { duration } from '../collector/words.js';

const UNITS: Record<string, number> = { ms: 1, s: 1000, m: 60_000, h: 3_600_000 };
const MAX_MILLIS = 24 * 3_600_000;

export function durationOption(
  flag: string,
  description: string,
  defaultMillis: number,
  leastMillis: number,
): Option {
  return new Option(`${flag} <duration>`, description)
    .default(defaultMillis, duration(defaultMillis))
    .argParser((text) => {
      const [, amount, unit = ''] = /^(\d+(?:\.\d+)?)(ms|s|m|h)$/.exec(text === '0' ? '0s' : text) ?? [];
      if (amount === undefined) throw new InvalidArgumentError('Write it like 500ms, 30s or 10m.');
      const millis = Number(amount) * UNITS[unit]!;
      if (millis < leastMillis || millis > MAX_MILLIS)
        throw new InvalidArgumentError(`It must be from ${duration(leastMillis)} to 24h.`);
      return millis;
    });
}
