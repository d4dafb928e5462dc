import { Option } from 'commander';
import { DEFAULT_STUCK_AFTER_MILLIS } from '../collector/judge.js';
import { LOOK_GAP_MILLIS } from '../collector/monitor.js';
import { FORMATS } from '../tui/report/formats.js';
import { durationOption } from './duration.js';

export const SERVERS =
  'postgresql:// URIs, keyword strings or database names; with none, the PG* variables apply as for psql';
export const stuckAfter = (): Option =>
  durationOption(
    '--stuck-after',
    'how long a finding must last to count as stuck',
    DEFAULT_STUCK_AFTER_MILLIS,
    0,
  );
export const interval = (): Option =>
  durationOption('--interval', 'time between looks', 1000, LOOK_GAP_MILLIS);
export const ascii = (): Option => new Option('--ascii', 'draw with ASCII characters only').default(false);
export const format = (): Option => new Option('--format <format>', 'what to print').choices(FORMATS);
export const keepLiterals = (): Option =>
  new Option('--keep-literals', "keep queries' literals in formats other than text");
