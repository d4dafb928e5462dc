import type { Node, ParseResult } from 'libpg-query';
import { remember } from '../../../../agent/collections.js';
import { orNothing } from '../../../../agent/host/proc/process.js';
import { tokens, type Token } from '../../../text/sql-tokens.js';

export type Tree = Node;

/** Longer statements are data, and get the general advice. */
const MOST_CHARACTERS = 1 << 15;
const SCRIPTS_KEPT = 200;
/** The grammar takes a parameter in most places where it takes a literal, and one of the others in the rest. */
const STAND_INS = ['$1', '1', "'1'"];

let parse: ((sql: string) => ParseResult) | undefined;

/** PostgreSQL's own parser, which costs 25 MB. Until it is loaded, no statement can be read. */
export async function loadParser(): Promise<void> {
  if (parse) return;
  // V8 would spend 60 MB and a third of a second on optimising it. A program that uses the library keeps its own flags.
  if (process.title === 'waitgraph')
    (await import('node:v8')).setFlagsFromString('--no-wasm-dynamic-tiering --no-wasm-tier-up');
  const library = await import('libpg-query');
  await library.loadModule();
  parse = library.parseSync;
}

/** For a user's own file, with its literals. It throws the parser's error, and needs `loadParser` first. */
export const parseWhole = (sql: string): ParseResult => parse!(sql);

/** A token, and the byte at which the parser saw it. */
interface Piece {
  text: string;
  at: number;
}

/** One statement's tree, and its text for rewriting. */
export class ParsedStatement {
  constructor(
    readonly tree: Tree,
    private readonly pieces: Piece[],
  ) {}

  /** On one line, with its literals and without its comments. */
  get text(): string {
    return this.between(0);
  }

  /** The text from one location in the tree up to another. */
  between(from: number, until = Infinity): string {
    return joined(this.pieces.filter(({ at }) => from <= at && at < until));
  }

  /** The text with the first word that fits replaced. `$&` stands for that word. */
  replacing(word: RegExp, replacement: string, after = /(?:)/): string {
    const words = this.pieces.filter(({ text }) => text !== ' ');
    const found = words.find(
      ({ text }, index) => word.test(text) && after.test(words[index - 1]?.text ?? ''),
    );
    return joined(
      this.pieces.map((piece) => (piece === found ? { text: piece.text.replace(word, replacement) } : piece)),
    );
  }
}

const joined = (pieces: { text: string }[]): string =>
  pieces
    .map(({ text }) => text)
    .join('')
    .trim();

const scripts = new Map<string, ParsedStatement[]>();

/**
 * The statements in a text. Empty if it is not whole, valid SQL. The parser never sees a literal, so a recording, which
 * has `?` for each, gets the same trees.
 */
export function statementsIn(sql: string): ParsedStatement[] {
  if (!parse || sql.length > MOST_CHARACTERS) return [];
  if (scripts.size >= SCRIPTS_KEPT) scripts.clear();
  return remember(scripts, sql, () => {
    const words = wordsOf(sql);
    for (const standIn of words ? STAND_INS : []) {
      const statements = orNothing(() => parsed(words ?? [], standIn));
      if (statements) return statements;
    }
    return [];
  });
}

/** Undefined if a part cannot be read, or a log has left it out. */
function wordsOf(sql: string): Token[] | undefined {
  const words: Token[] = [];
  for (const token of tokens(sql)) {
    if (token.kind === 'unreadable' || token.text === '…') return undefined;
    const isSpace = token.kind === 'comment' || /^\s$/.test(token.text);
    if (!isSpace) words.push(token);
    else if (words.at(-1)?.text !== ' ') words.push({ kind: 'other', text: ' ' });
  }
  return words;
}

function parsed(words: Token[], standIn: string): ParsedStatement[] {
  // In `tags ? ?` and `tags ?| $1`, the first mark is an operator.
  const isValue = (word?: Token): boolean =>
    word !== undefined && (word.kind !== 'other' || /^(\?|\$\d+)$/.test(word.text));
  const isOperator = (index: number): boolean => {
    const [next, further] = [words[index + 1], words[index + 2]];
    return next?.text === ' ' ? isValue(further) : /^[|&]$/.test(next?.text ?? '') && further?.text !== '|';
  };
  let [source, at] = ['', 0];
  const pieces = words.map((word, index): Piece => {
    const isLiteral = word.kind !== 'other' || (word.text === '?' && !isOperator(index));
    const seen = isLiteral ? ` ${standIn} ` : word.text;
    const piece = { text: word.text, at };
    source += seen;
    at += Buffer.byteLength(seen);
    return piece;
  });
  return (parse?.(source).stmts ?? []).flatMap(
    ({ stmt, stmt_location: from = 0, stmt_len: length = Infinity }) =>
      stmt
        ? new ParsedStatement(
            stmt,
            pieces.filter((piece) => from <= piece.at && piece.at < from + length),
          )
        : [],
  );
}
