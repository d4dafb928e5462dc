import { Option, type Command } from 'commander';
import { DEFAULT_STUCK_AFTER_MILLIS } from '../../collector/verdict/verdict.js';
import { DEFAULT_INTERVAL_MILLIS } from '../../collector/watch/loop.js';
import { LOOK_GAP_MILLIS } from '../../collector/watch/monitor.js';
import type { ReportOptions } from '../../tui/reports/formats.js';
import { durationOption } from './duration.js';

const FORMATS: ReportOptions['format'][] = ['text', 'json', 'dot', 'mermaid', 'html'];

export const SERVERS =
  'postgresql:// or mariadb:// URIs, keyword strings or database names; with none, the PG* variables apply as for psql';
const RULES_BYTES = 1 << 20;

/** For every command that judges. Its action gets the rules in place of their file. */
export const withCriteria = (command: Command, stuckAfterMillis = DEFAULT_STUCK_AFTER_MILLIS): Command =>
  command
    .addOption(
      durationOption('--stuck-after', 'how long a finding must last to count as stuck', stuckAfterMillis, 0),
    )
    .option('--expect <file>', 'rules that name the waits and long work that are normal here')
    .hook('preAction', async () => {
      const file = command.getOptionValue('expect') as string | undefined;
      if (file === undefined) return;
      const [{ readInput }, { parseExpectations }] = await Promise.all([
        import('../../agent/input-file.js'),
        import('../../collector/verdict/read-expectations.js'),
      ]);
      command.setOptionValue('expect', await readInput(file, RULES_BYTES, parseExpectations));
    });

export const interval = (): Option =>
  durationOption('--interval', 'time between looks', DEFAULT_INTERVAL_MILLIS, LOOK_GAP_MILLIS);
export const ascii = (): Option => new Option('--ascii', 'draw with ASCII characters only').default(false);
export const format = (): Option => new Option('--format <format>', 'what to print').choices(FORMATS);
export const textOrJson = (): Option => format().choices(['text', 'json']).default('text');
export const keepLiterals = (where = 'in formats other than text'): Option =>
  new Option('--keep-literals', `keep queries' literals ${where}`);
export const otlp = (): Option =>
  new Option('--otlp', 'send traces and metrics, as the OTEL_* variables say');
export const at = (otherwise: string): Option =>
  new Option(
    '--at <time>',
    `a moment of the recording: 14:03:20, an ISO time, +5m or -30s (default: ${otherwise})`,
  );

export const withProbeOptions = (command: Command): Command =>
  command
    .option('--probe', 'also catch lock waits that are too short to sample (needs root)')
    .addOption(
      new Option(
        '--probe-relation <name>',
        'probe this relation alone, with the exact times that its locks are held',
      )
        .argParser((name, earlier: string[] | undefined) => [...(earlier ?? []), name])
        .implies({ probe: true }),
    )
    .addOption(
      new Option('--probe-all', 'probe how long every lock is held, which slows a busy server').implies({
        probe: true,
      }),
    );
