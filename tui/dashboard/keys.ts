import type { Key } from 'ink';
import type { Control } from '../../collector/recording/player.js';
import type { Intervention } from '../../collector/verdict/intervention.js';

const KEY_NAMES: Partial<Record<keyof Key, string>> = {
  upArrow: 'up',
  downArrow: 'down',
  leftArrow: 'left',
  rightArrow: 'right',
  pageUp: 'pageUp',
  pageDown: 'pageDown',
  home: 'home',
  end: 'end',
  return: 'enter',
  escape: 'escape',
  tab: 'tab',
  backspace: 'backspace',
  delete: 'backspace',
};

/** Keys that arrive in one burst reach us as raw text. */
const CONTROL_KEYS: Record<string, string> = {
  '\r': 'enter',
  '\t': 'tab',
  '\x7f': 'backspace',
  '\x03': 'interrupt',
};

/** Each is a character, or a name such as `up`. */
export function keysOf(input: string, key: Key): string[] {
  if (key.ctrl) return input === 'c' ? ['interrupt'] : [];
  const named = Object.entries(KEY_NAMES).find(([flag]) => key[flag as keyof Key]);
  return named ? [named[1]] : [...input].map((character) => CONTROL_KEYS[character] ?? character);
}

export const ACTION_KEYS = new Map<string, Intervention>([
  ['c', 'cancel'],
  ['t', 'terminate'],
  ['r', 'release'],
]);

const SKIP_MILLIS = { short: 10_000, long: 300_000 };
export const REPLAY_KEYS = new Map<string, Control>([
  ['p', { name: 'toggle' }],
  [' ', { name: 'toggle' }],
  ['.', { name: 'step', by: 1 }],
  [',', { name: 'step', by: -1 }],
  ['+', { name: 'speed', by: 1 }],
  ['=', { name: 'speed', by: 1 }],
  ['-', { name: 'speed', by: -1 }],
  [']', { name: 'skip', millis: SKIP_MILLIS.short }],
  ['[', { name: 'skip', millis: -SKIP_MILLIS.short }],
  ['}', { name: 'skip', millis: SKIP_MILLIS.long }],
  ['{', { name: 'skip', millis: -SKIP_MILLIS.long }],
  ['n', { name: 'finding', by: 1 }],
  ['N', { name: 'finding', by: -1 }],
]);

const LINE_MOVES: Record<string, number> = { up: -1, k: -1, down: 1, j: 1, home: -Infinity, end: Infinity };

export const movement = (key: string, pageRows: number): number | undefined =>
  ({ ...LINE_MOVES, pageUp: -pageRows, pageDown: pageRows })[key];

export type KeyHelp = [keys: string, meaning: string];

export const LIVE_HELP: KeyHelp[] = [
  ['p, Space', 'pause the screen'],
  ['s', 'save what has been seen as a recording'],
  ['f', 'apply the fix at the top of the screen; it asks first'],
  ['c, t', "cancel the selection's statement, or terminate its session; both ask first"],
  ['S', "take the stacks of the selection's finding, which pauses each process for a moment"],
  ['r', 'release a process that waitgraph hold keeps; it asks first'],
];

export const REPLAY_HELP: KeyHelp[] = [
  ['p, Space', 'play or pause'],
  [', .', 'one look back or forward'],
  ['[ ] { }', '10 seconds, or 5 minutes, back or forward'],
  ['- +', 'slower or faster'],
  ['n N', 'the next finding, or the one before'],
  ['g', 'go to a time'],
];

export const TRACE_HELP: KeyHelp[] = [
  [', .', 'the analysis or deadlock before, or the next'],
  ['g', 'go to a time'],
  ['S', "the stacks of the selection's finding"],
];

export const HINTS = {
  trace: 'Enter why  e expand  S stacks  , . step  / filter  ? help  q quit',
  panel: 'Up Down scroll  Esc back  q quit',
  replay: 'Space play  , . step  [ ] seek  - + speed  n finding  g go to  ? help  q quit',
  live: 'Enter why  f fix  c cancel  t terminate  / filter  p pause  ? help  q quit',
};
