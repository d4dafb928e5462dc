import { Option, type Command } from 'commander';
import { snapshot, top } from './commands.js';
import { DAY_MILLIS, durationOption } from './duration.js';
import type { ExportOptions } from './export.js';
import { hostOptions } from './host-options.js';
import {
  ascii,
  at,
  format,
  interval,
  keepLiterals,
  otlp,
  SERVERS,
  sizeOption,
  stuckAfter,
  withProbeOptions,
} from './options.js';
import type { RecordOptions } from './record.js';
import type { ReplayOptions } from './replay.js';

const LONGEST_MILLIS = 3650 * DAY_MILLIS;

export function addWatchCommands(program: Command): void {
  withProbeOptions(hostOptions(program.command('top', { isDefault: true })))
    .description('watch live (the default command)')
    .argument('[server...]', SERVERS)
    .addOption(interval())
    .addOption(stuckAfter())
    .addOption(ascii())
    .addOption(otlp())
    .addOption(keepLiterals('in what is saved or sent'))
    .action(top);

  hostOptions(program.command('snapshot'))
    .description('take two looks and print one verdict')
    .argument('[server...]', SERVERS)
    .addOption(format().default('text'))
    .addOption(
      new Option('--fail-on <kind>', 'exit with status 3 on such a finding').choices(['stuck', 'deadlock']),
    )
    .addOption(stuckAfter())
    .addOption(keepLiterals())
    .addOption(ascii())
    .option('--from <file>', 'judge a recording instead')
    .addOption(at('its end'))
    .option('--plan <file>', "the hung query's EXPLAIN, to name the plan nodes of its motions")
    .action(snapshot);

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
      (await import('./record.js')).record(servers, options),
    );

  program
    .command('replay')
    .description('play a recording in the dashboard')
    .argument('<file>', 'the recording')
    .addOption(at('its first finding'))
    .addOption(stuckAfter())
    .addOption(ascii())
    .action(async (file: string, options: ReplayOptions) =>
      (await import('./replay.js')).replay(file, options),
    );

  program
    .command('export')
    .description('turn a recording into traces or a page')
    .argument('<file>', 'the recording')
    .addOption(
      new Option('--format <format>', 'otlp sends, as the OTEL_* variables say; the others print')
        .choices(['otlp', 'otlp-json', 'perfetto', 'html'])
        .makeOptionMandatory(),
    )
    .option('-o, --output <file>', 'write to a file instead of printing')
    .option('--overwrite', 'replace that file if it exists')
    .addOption(at('for html, its worst'))
    .addOption(stuckAfter())
    .addOption(keepLiterals('if the recording has them'))
    .action(async (file: string, options: ExportOptions) =>
      (await import('./export.js')).exportRecording(file, options),
    );
}
