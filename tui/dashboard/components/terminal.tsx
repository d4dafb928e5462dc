import type * as Ink from 'ink';
import type { BoxProps, DOMElement, TextProps } from 'ink';
import { createContext, memo, useContext, type ReactElement, type ReactNode, type Ref } from 'react';
import { toAscii, type Line, type Tone } from '../../rows/text.js';

/** Ink comes by context, since the command is a CommonJS bundle and only `import()` can load it. */
interface Terminal {
  ink: typeof Ink;
  ascii: boolean;
  color: boolean;
}

export const TerminalContext = createContext<Terminal | null>(null);
export const useTerminal = (): Terminal => useContext(TerminalContext)!;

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

export function Box(props: BoxProps & { children?: ReactNode; ref?: Ref<DOMElement> }): ReactElement {
  const { ink } = useTerminal();
  return <ink.Box {...props} />;
}

/** One line of text, cut short where its box ends. */
export const Spans = memo(function Spans({ line }: { line: Line }): ReactElement {
  const { ink, ascii, color } = useTerminal();
  return (
    <ink.Text wrap="truncate">
      {line.map(({ text, tone }, index) => {
        const drawn = ascii ? toAscii(text) : text;
        if (!color || tone === 'plain' || !text) return drawn;
        return (
          <ink.Text key={index} {...STYLES[tone]}>
            {drawn}
          </ink.Text>
        );
      })}
    </ink.Text>
  );
});

export const Bar = ({ children }: { children: ReactNode }): ReactElement => (
  <Box height={1} flexShrink={0}>
    {children}
  </Box>
);

export const Bars = ({ lines }: { lines: Line[] }): ReactElement[] =>
  lines.map((line, index) => (
    <Bar key={index}>
      <Spans line={line} />
    </Bar>
  ));
