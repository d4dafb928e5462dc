import type { Command } from 'commander';
import { interval, keepLiterals, otlp, SERVERS, withCriteria, withProbeOptions } from '../options/common.js';
import { withHostOptions } from '../options/hosts.js';
import { withRecordingOptions } from '../options/recording.js';
import { lazily } from './lazily.js';

export function addRecord(program: Command): void {
  const command = withProbeOptions(withHostOptions(withCriteria(program.command('record'))))
    .description('write what is seen to a file, until interrupted')
    .argument('[server...]', SERVERS)
    .requiredOption('-o, --output <file>', 'the recording');
  withRecordingOptions(command)
    .addOption(interval())
    .addOption(otlp())
    .addOption(keepLiterals('in what is written or sent'))
    .action(lazily(async () => (await import('../live/record.js')).record));
}
