import type * as Ink from 'ink';
import type { Key, TextProps } from 'ink';
import type { ReactElement } from 'react';
import { toAscii, type Line, type Tone } from '../rows/text.js';

const STYLES: Record<Tone, TextProps> = {
  plain: {},
  strong: { bold: true },
  faint: { dimColor: true },
  good: { color: 'green' },
  warn: { color: 'yellow' },
  bad: { color: 'red', bold: true },
  code: { color: 'cyan' },
  current: { bold: true, color: 'cyan' },
  'good-badge': { backgroundColor: 'green', color: 'black' },
  'warn-badge': { backgroundColor: 'yellow', color: 'black' },
  'bad-badge': { backgroundColor: 'red', color: 'whiteBright', bold: true },
};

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

function keysOf(input: string, key: Key): string[] {
  if (key.ctrl) return input === 'c' ? ['interrupt'] : [];
  const named = Object.entries(KEY_NAMES).find(([flag]) => key[flag as keyof Key]);
  return named ? [named[1]] : [...input].map((character) => CONTROL_KEYS[character] ?? character);
}

interface Props {
  ink: typeof Ink;
  lines: Line[];
  ascii: boolean;
  color: boolean;
  onKeys: (keys: string[]) => void;
}

export function App({ ink: { Box, Text, useInput }, lines, ascii, color, onKeys }: Props): ReactElement {
  useInput((input, key) => onKeys(keysOf(input, key)));
  return (
    <Box flexDirection="column">
      {lines.map((line, row) => (
        <Box key={row} height={1}>
          <Text wrap="truncate">
            {line.map(({ text, tone }, index) => (
              <Text key={index} {...(color && STYLES[tone])}>
                {ascii ? toAscii(text) : text}
              </Text>
            ))}
          </Text>
        </Box>
      ))}
    </Box>
  );
}
