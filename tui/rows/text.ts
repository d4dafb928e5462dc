import stringWidth from 'string-width';
import { printable } from './printable.js';

export type Tone =
  | 'plain'
  | 'strong'
  | 'faint'
  | 'good'
  | 'warn'
  | 'bad'
  | 'code'
  | 'good-badge'
  | 'warn-badge'
  | 'bad-badge'
  | 'current';

export interface Span {
  text: string;
  tone: Tone;
}

export type Line = Span[];

/** All text reaches the screen through here. */
export const span = (text: string, tone: Tone = 'plain'): Span => ({ text: printable(text), tone });

export const plainText = (line: Line): string => line.map(({ text }) => text).join('');

/** ASCII and the characters that we draw with take one column each. To measure any other text is slow. */
const NARROW = /^[ -~·…─-▟▶▼◀●\u2800-\u28ff]*$/;
const columnsOf = (text: string): number => (NARROW.test(text) ? text.length : stringWidth(text));
export const widthOf = (line: Line): number => columnsOf(plainText(line));

const segmenter = new Intl.Segmenter();

/** The longest start of `text` that fits, never splitting a character. */
function take(text: string, width: number): string {
  const start = text.slice(0, Math.max(0, width) + 1);
  if (NARROW.test(start)) return start.slice(0, Math.max(0, width));
  let used = 0;
  for (const { segment, index } of segmenter.segment(text.slice(0, 16 * (width + 1)))) {
    used += stringWidth(segment);
    if (used > width) return text.slice(0, index);
  }
  return text.slice(0, 16 * (width + 1));
}

/** Splits a line after `width` columns. */
function split(line: Line, width: number): [Line, Line] {
  let room = width;
  for (const [index, { text, tone }] of line.entries()) {
    const head = take(text, room);
    if (head.length < text.length) {
      return [
        [...line.slice(0, index), { text: head, tone }],
        [{ text: text.slice(head.length), tone }, ...line.slice(index + 1)],
      ];
    }
    room -= columnsOf(head);
  }
  return [line, []];
}

export function fit(line: Line, width: number): Line {
  return split(line, width)[1].length === 0 ? line : [...split(line, width - 1)[0], span('…', 'faint')];
}

export function pad(line: Line, width: number): Line {
  const fitted = fit(line, width);
  return [...fitted, span(' '.repeat(Math.max(0, width - widthOf(fitted))))];
}

/** Breaks at spaces where it can. Lines after the first start with `indent`. */
export function wrap(line: Line, width: number, indent: Line = []): Line[] {
  const lines: Line[] = [];
  for (let rest = line; rest.length > 0;) {
    const prefix = lines.length > 0 ? indent : [];
    const room = Math.max(2, width - widthOf(prefix));
    let [head, tail] = split(rest, room);
    const lastSpace =
      tail.length > 0 ? (plainText(head) + plainText(tail.slice(0, 1)).charAt(0)).lastIndexOf(' ') : -1;
    if (lastSpace > room / 3) {
      [head, tail] = split(rest, columnsOf(plainText(head).slice(0, lastSpace)));
      tail = tail.map((part, index) => (index === 0 ? { ...part, text: part.text.replace(/^ /, '') } : part));
    }
    lines.push([...prefix, ...head]);
    rest = plainText(head) === '' ? [] : tail;
  }
  return lines.length > 0 ? lines : [[]];
}

const ASCII = new Map(
  [...'─│┌└├▶▼◀…·●▁▂▃▄▅▆▇█'].map((glyph, index) => [glyph, '-|+`+>v<~-*_.-=+*##'.charAt(index)]),
);

/** Keeps every column where it was. */
export function toAscii(text: string): string {
  return text.replace(/[^\n -~]/gu, (character) => {
    if (character >= '\u2800' && character <= '\u28ff') return character === '\u2800' ? ' ' : '*';
    return ASCII.get(character) ?? '?'.repeat(stringWidth(character));
  });
}
