import type { Command } from 'commander';
import type { RecordOptions } from '../live/record.js';
import { interval, keepLiterals, otlp, SERVERS, stuckAfter, withProbeOptions } from '../options/common.js';
import { hostOptions } from '../options/hosts.js';
import { withRecordingOptions } from '../options/recording.js';

export function addRecord(program: Command): void {
  const command = withProbeOptions(hostOptions(program.command('record')))
    .description('write what is seen to a file, until interrupted')
    .argument('[server...]', SERVERS)
    .requiredOption('-o, --output <file>', 'the recording');
  withRecordingOptions(command)
    .addOption(interval())
    .addOption(stuckAfter())
    .addOption(otlp())
    .addOption(keepLiterals('in what is written or sent'))
    .action(async (servers: string[], options: RecordOptions) =>
      (await import('../live/record.js')).record(servers, options),
    );
}
