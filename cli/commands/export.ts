import { Option, type Command } from 'commander';
import { at, keepLiterals, stuckAfter } from '../options/common.js';
import { withOutput, withPeriod } from './report.js';
import type { ExportOptions } from '../recordings/export.js';

export function addExport(program: Command): void {
  withOutput(withPeriod(program.command('export')))
    .description('turn a recording into traces or a page')
    .argument('<file>', 'the recording')
    .addOption(
      new Option('--format <format>', 'otlp sends, as the OTEL_* variables say; the others print')
        .choices(['otlp', 'otlp-json', 'perfetto', 'html'])
        .makeOptionMandatory(),
    )
    .addOption(at('none; for html only'))
    .addOption(stuckAfter())
    .addOption(keepLiterals('if the recording has them'))
    .action(async (file: string, options: ExportOptions) =>
      (await import('../recordings/export.js')).exportRecording(file, options),
    );
}
