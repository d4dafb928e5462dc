import { RecentTexts, redactLiterals } from './redact.js';
import { tokens } from './sql-tokens.js';

/** Servers cut a statement at 1 kB by default, at a place that moves with the length of its literals. This comes before it. */
const SHAPE_CHARACTERS = 800;
const READ_CHARACTERS = 1 << 16;
const CACHED_CHARACTERS = 1 << 22;

interface Word {
  text: string;
  followsSpace: boolean;
}

/** What statements have in common if they differ only in literals, parameters, comments and the length of their lists. */
export function shapeOf(sql: string): string {
  const words = wordsOf(redactLiterals(sql.slice(0, READ_CHARACTERS)));
  const parts: string[] = [];
  for (let at = 0, length = 0, word; (word = words[at]) && length < SHAPE_CHARACTERS;) {
    const keyword = word.text.toLowerCase();
    const end = endOfList(keyword, words, at);
    const list = end === undefined ? '' : keyword === 'array' ? '[...]' : ' (...)';
    const part = `${word.followsSpace && at > 0 ? ' ' : ''}${word.text}${list}`;
    parts.push(part);
    length += part.length;
    at = end ?? at + 1;
  }
  return parts.join('').slice(0, SHAPE_CHARACTERS);
}

const BEFORE_SIGN = /^([-+*/%=<>(,[]|select|where|and|or|between|when|then|else|limit|offset)$/i;

function wordsOf(redacted: string): Word[] {
  const words: Word[] = [];
  let followsSpace = false;
  for (const { kind, text } of tokens(redacted)) {
    if (kind === 'comment' || /^\s/.test(text)) {
      followsSpace = true;
      continue;
    }
    const last = words.at(-1);
    const isValue =
      /^(\?|\$\d+)$/.test(text) ||
      (/^(true|false|null)$/i.test(text) && !/^(is|not)$/i.test(last?.text ?? ''));
    if (isValue && last?.text === '-' && BEFORE_SIGN.test(words.at(-2)?.text ?? '')) last.text = '?';
    else words.push({ text: isValue ? '?' : text, followsSpace });
    followsSpace = false;
  }
  if (words.at(-1)?.text === ';') words.pop();
  return words;
}

/** If a list of values follows the keyword at `start`, the place after it. The server may have cut it short. */
function endOfList(keyword: string, words: Word[], start: number): number | undefined {
  const opening = keyword === 'array' ? '[' : keyword === 'in' || keyword === 'values' ? '(' : undefined;
  if (!opening || words[start + 1]?.text !== opening) return undefined;
  let depth = 0;
  let hasValue = false;
  for (let at = start + 1, word; (word = words[at]); at++) {
    const { text } = word;
    if (/^select$/i.test(text)) return undefined;
    hasValue ||= text === '?';
    if (text === '(' || text === '[') depth++;
    if ((text !== ')' && text !== ']') || --depth > 0) continue;
    const hasMoreRows =
      keyword === 'values' && words[at + 1]?.text === ',' && (words[at + 2]?.text ?? '(') === '(';
    if (!hasMoreRows) return hasValue ? at + 1 : undefined;
  }
  return words.length;
}

export class ShapeCache extends RecentTexts {
  constructor() {
    super(shapeOf, CACHED_CHARACTERS);
  }
}
