import stringWidth from 'string-width';
import { largest } from '../../agent/collections.js';
import { printable } from '../rows/printable.js';

/** Lines whose cells are in columns, two spaces apart. Those from `firstFigure` on are aligned right. */
export function aligned(rows: string[][], firstFigure = Infinity): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    largest(cells.map((row) => stringWidth(row[column] ?? ''))),
  );
  const padded = (cell: string, column: number): string => {
    const room = ' '.repeat(widths[column]! - stringWidth(cell));
    return column < firstFigure ? cell + room : room + cell;
  };
  return cells.map((row) => row.map(padded).join('  '));
}

export const linesAsText = (...lines: string[]): string =>
  lines.map((line) => `${printable(line)}\n`).join('');

/** Sections of lines, with a blank line between them. */
export const sectionsAsText = (sections: string[][]): string =>
  sections
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map((line) => `${printable(line).trimEnd()}\n`).join(''))
    .join('\n');
