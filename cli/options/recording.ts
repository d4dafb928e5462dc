import { InvalidArgumentError, Option, type Command } from 'commander';
import { DAY_MILLIS, durationOption } from './duration.js';

const LONGEST_MILLIS = 3650 * DAY_MILLIS;
const SIZE_UNITS = ['', 'k', 'm', 'g', 't'];
const LEAST_KB = 10;

function bytesIn(text: string): number {
  const [, amount, unit = '', binary] = /^(\d+(?:\.\d+)?) ?(?:([kmgt])(i)?)?b?$/i.exec(text) ?? [];
  const bytes = Number(amount) * (binary ? 1024 : 1000) ** SIZE_UNITS.indexOf(unit.toLowerCase());
  if (bytes >= LEAST_KB * 1000) return bytes;
  throw new InvalidArgumentError(`Write it like 200MB or 2GB. It must be at least ${LEAST_KB}kB.`);
}

export const withRecordingOptions = (command: Command): Command =>
  command
    .addOption(new Option('--append', 'continue the recording if it exists').conflicts('overwrite'))
    .option('--overwrite', 'replace the file if it exists')
    .addOption(durationOption('--for', 'stop after this long', undefined, 1, LONGEST_MILLIS))
    .option('--on-stuck', 'keep only the minutes around findings that are stuck')
    .addOption(
      durationOption(
        '--around',
        'how much --on-stuck keeps before and after (default: 2m)',
        undefined,
        1000,
      ).implies({ onStuck: true }),
    )
    .addOption(
      new Option('--max-size <size>', 'delete the oldest looks beyond this size')
        .default(1e9, '1GB')
        .argParser(bytesIn),
    )
    .addOption(
      durationOption('--max-age', 'delete looks older than this', 30 * DAY_MILLIS, 1000, LONGEST_MILLIS),
    );
