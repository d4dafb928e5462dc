import { Option, type Command } from 'commander';
import type { RecordOptions } from '../live/record.js';
import {
  interval,
  keepLiterals,
  otlp,
  SERVERS,
  sizeOption,
  stuckAfter,
  withProbeOptions,
} from '../options/common.js';
import { DAY_MILLIS, durationOption } from '../options/duration.js';
import { hostOptions } from '../options/hosts.js';

const LONGEST_MILLIS = 3650 * DAY_MILLIS;

export function addRecord(program: Command): void {
  withProbeOptions(hostOptions(program.command('record')))
    .description('write what is seen to a file, until interrupted')
    .argument('[server...]', SERVERS)
    .requiredOption('-o, --output <file>', 'the recording')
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
    )
    .addOption(interval())
    .addOption(stuckAfter())
    .addOption(otlp())
    .addOption(keepLiterals('in what is written or sent'))
    .action(async (servers: string[], options: RecordOptions) =>
      (await import('../live/record.js')).record(servers, options),
    );
}
