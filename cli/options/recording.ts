import { Option, type Command } from 'commander';
import { sizeOption } from './common.js';
import { DAY_MILLIS, durationOption } from './duration.js';

const LONGEST_MILLIS = 3650 * DAY_MILLIS;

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
    .addOption(sizeOption('--max-size', 'delete the oldest looks beyond this size', '1GB', '10kB'))
    .addOption(
      durationOption('--max-age', 'delete looks older than this', 30 * DAY_MILLIS, 1000, LONGEST_MILLIS),
    );
