import { stripVTControlCharacters } from 'node:util';

export interface SourceLine {
  number: number;
  text: string;
}

const TAB_STOP = 8;
/** Mail's quotes, and the comment marks of SQL and scripts. */
const QUOTING = /^(?: *>){1,20}|^ *(?:--|#|\/\/)(?= |$)/;
/** psql's left border, or the column name of its expanded display. */
const LEFT_FRAME = /^ *(?:[|│║] )?(?:QUERY PLAN +)?[|│║]/;
const BORDER_LINE = /^[ +|┌└├╔╚╟]*[-─═][-─═+|┐┘┤┬┴┼╗╝╢ ]*(?:\[ RECORD \d+ \].*)?$/;

const blank = (text: string): string => ' '.repeat(text.length);

/** Takes off what psql, other clients, mail and tickets put around a plan's lines, and keeps their columns. */
export function unwrap(input: string): SourceLine[] {
  const lines: SourceLine[] = [];
  let wrapped = false;
  for (const [index, raw] of unquoteCells(stripVTControlCharacters(input))
    .split(/\r{0,2}\n|\r/)
    .entries()) {
    const text = withoutFrame(expandTabs(raw));
    // psql's wrapped format ends a piece with a dot and starts the next with one.
    const rest = wrapped ? /^ *[.…]/.exec(text) : null;
    if (rest) lines.at(-1)!.text = lines.at(-1)!.text.slice(0, -1) + text.slice(rest[0].length);
    else if (!BORDER_LINE.test(text.slice(0, 200))) lines.push({ number: index + 1, text });
    wrapped = /[.…]/.test(text.slice(-1)) && lines.length > 0;
  }
  return lines;
}

/** CSV, which is also what pgAdmin copies: each row of the plan, or all of its JSON, is one quoted cell. */
function unquoteCells(input: string): string {
  if (/""Plan"": /.test(input)) return input.replace(/"("?)/g, '$1');
  if (/"Plan" *:/.test(input)) return input;
  return input.replace(/^( {0,40})"( *(?:->|[A-Z(]).*)" {0,40}$/gm, (row, indent: string, cell: string) =>
    cell.replaceAll('""', '').includes('"') ? row : indent + cell.replaceAll('""', '"'),
  );
}

function expandTabs(text: string): string {
  let added = 0;
  return text.replace(/[\u00a0\u2007\u202f]/g, ' ').replace(/\t/g, (_, column: number) => {
    const width = TAB_STOP - ((column + added) % TAB_STOP);
    added += width - 1;
    return ' '.repeat(width);
  });
}

function withoutFrame(line: string): string {
  let text = line.replace(QUOTING, blank).replace(LEFT_FRAME, blank).trimEnd();
  for (const mark of ['|│║', '+↵']) if (mark.includes(text.slice(-1))) text = text.slice(0, -1).trimEnd();
  return text;
}
