import stringWidth from 'string-width';
import { largest } from '../../agent/collections.js';
import { printable } from '../rows/printable.js';

/** Lines whose cells start at the same columns, two spaces apart. */
export function aligned(rows: string[][]): string[] {
  const cells = rows.map((row) => row.map(printable));
  const widths = (cells[0] ?? []).map((_, column) =>
    largest(cells.map((row) => stringWidth(row[column] ?? ''))),
  );
  return cells.map((row) =>
    row.map((cell, column) => cell + ' '.repeat(widths[column]! - stringWidth(cell))).join('  '),
  );
}

/** Sections of lines, with a blank line between them. */
export const sectionsAsText = (sections: string[][]): string =>
  sections
    .filter((lines) => lines.length > 0)
    .map((lines) => lines.map((line) => `${printable(line).trimEnd()}\n`).join(''))
    .join('\n');
