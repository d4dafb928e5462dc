import { z } from 'zod';
import { InputError } from '../../agent/errors.js';
import type { ConflictTable } from './solver.js';

export const MAX_TABLE_BYTES = 2 ** 20;
const MAX_CLASSES = 32;

const YES = /^(x|1(\.0+)?|y|yes|true|✓)$/i;
const NO = /^([.·-]?|0(\.0+)?|n|no|false)$/i;
const PAIRS = z.object({
  classes: z.array(z.string()),
  conflicts: z.array(z.tuple([z.string(), z.string()])),
});

/** A grid with a name at the head of each row and column, or JSON that lists the conflicting pairs. */
export function readConflictTable(text: string): ConflictTable {
  const table = /^[{[]/.test(text.trimStart()) ? fromPairs(text) : fromGrid(text);
  const { names, conflicts } = table;
  for (const [row, name] of names.entries()) {
    if (names.indexOf(name) < row) throw new InputError(`the class "${name}" is listed twice`);
    const other = names.find((_, column) => conflicts[row]![column] && !conflicts[column]![row]);
    if (other !== undefined)
      throw new InputError(
        `"${name}" conflicts with "${other}" but not the other way round; lock conflicts go both ways`,
      );
  }
  return table;
}

function checkSize(classes: number): void {
  if (classes === 0)
    throw new InputError('this is not a conflict table: it needs a header and a row for each class');
  if (classes > MAX_CLASSES)
    throw new InputError(`the table is too large: the limit is ${MAX_CLASSES} classes`);
}

function fromPairs(text: string): ConflictTable {
  let pairs: z.infer<typeof PAIRS>;
  try {
    pairs = PAIRS.parse(JSON.parse(text));
  } catch {
    throw new InputError(
      'expected JSON like {"classes": ["read", "write"], "conflicts": [["read", "write"]]}',
    );
  }
  const names = pairs.classes;
  checkSize(names.length);
  const conflicts = names.map(() => names.map(() => false));
  for (const pair of pairs.conflicts) {
    const unknown = pair.find((name) => !names.includes(name));
    if (unknown !== undefined)
      throw new InputError(`"${unknown}" is in a conflict but is not one of the classes`);
    const [a, b] = pair.map((name) => names.indexOf(name)) as [number, number];
    conflicts[a]![b] = conflicts[b]![a] = true;
  }
  return { names, conflicts };
}

interface Row {
  number: number;
  cells: string[];
}

const isMark = (cell: string): boolean => YES.test(cell) || NO.test(cell);
const trimmed = (cells: string[]): string[] => cells.slice(0, cells.findLastIndex(Boolean) + 1);

/** Rows of marks alone get the header's names, in its order. Classes may be called X or 1, so the shape decides. */
function withRowNames(grid: Row[]): Row[] {
  const start = grid.findLastIndex(({ cells }) => !cells.every(isMark));
  const rows = grid.slice(start + 1);
  const heads = trimmed(grid[start]?.cells ?? []);
  const isSquare = rows.every(
    ({ cells }) => cells.length >= rows.length && trimmed(cells).length <= rows.length,
  );
  if (rows.length > 0 && isSquare && heads.length === rows.length && heads.every(Boolean))
    return [
      grid[start]!,
      ...rows.map(({ number, cells }, row) => ({ number, cells: [heads[row]!, ...cells] })),
    ];
  return grid.filter(({ cells }) => cells.some((cell) => /[\p{L}\d]/u.test(cell)));
}

/** A table whose rows have no names would otherwise be read with its first marks for names. */
function checkNamed(header: Row, rows: Row[], hasTitle: boolean): void {
  const names = rows.map(({ cells }) => cells[0]!);
  if (!names.every(isMark)) return;
  const heads = header.cells.filter(Boolean);
  const hasMarkInCorner = heads.length > names.length && isMark(heads[0]!);
  const kinds = new Set(names.map((name) => name.toLowerCase()));
  if (
    hasTitle ||
    hasMarkInCorner ||
    kinds.size < Math.max(2, names.length) ||
    !names.every((name) => /\w/.test(name) && heads.includes(name))
  )
    throw new InputError(
      `line ${rows[0]!.number}: the rows have no names in their first column, or a cell is missing or is no mark; name each class in a header and at the start of its row`,
    );
}

function fromGrid(text: string): ConflictTable {
  const lines = text
    .split(/\r?\n|\r/)
    .map((line, index) => ({ number: index + 1, line }))
    .filter(({ line }) => /[\p{L}\d.·✓]|(?<![-:])-(?![-:])/u.test(line) && !line.startsWith('#'));
  const last = lines.findLast(({ line }) => /[\p{L}\d]/u.test(line))?.line ?? '';
  const separator =
    ['\t', '|', ';', ','].find((mark) => last.includes(mark)) ?? (/\S\s\s+\S/.test(last) ? /\s\s+/ : /\s+/);
  const grid = withRowNames(lines.map(({ number, line }) => ({ number, cells: cellsOf(line, separator) })));
  const same = (a: string, b: string): boolean => a.toLowerCase() === b.toLowerCase();
  // A title may stand above the header, which is the first line to name the row after it.
  const start = grid.findIndex(({ cells }, index) =>
    cells.some((cell) => cell && same(cell, grid[index + 1]?.cells[0] ?? '')),
  );
  const [header, ...rows] = grid.slice(Math.max(0, start));
  checkSize(rows.length);
  checkNamed(header!, rows, start > 0);
  const names = rows.map(({ cells }) => cells[0]!);
  const heads = trimmed(header!.cells).slice(-names.length);
  const columns = names.map((name) => {
    const column = heads.includes(name) ? heads.indexOf(name) : heads.findIndex((head) => same(head, name));
    if (column < 0)
      throw new InputError(`line ${header!.number}: the header has no column for the row "${name}"`);
    return column + 1;
  });
  const conflicts = rows.map(({ number, cells }) => {
    if (cells.length <= names.length || cells.slice(names.length + 1).some(Boolean))
      throw new InputError(`line ${number}: expected a name and ${names.length} cells, one for each row`);
    return columns.map((column) => {
      const cell = cells[column]!;
      if (!isMark(cell))
        throw new InputError(`line ${number}: "${cell}" should be X for a conflict, or a dot`);
      return YES.test(cell);
    });
  });
  return { names, conflicts };
}

function cellsOf(line: string, separator: string | RegExp): string[] {
  const cells: string[] = [];
  let inQuotes = false;
  const row = typeof separator === 'string' ? line.replace(/^ *\|(.*)\| *$/, '$1') : line.trim();
  for (const piece of row.split(separator)) {
    cells.push(inQuotes ? `${cells.pop()}${typeof separator === 'string' ? separator : ' '}${piece}` : piece);
    if (piece.split('"').length % 2 === 0) inQuotes = !inQuotes;
  }
  return cells.map((cell) =>
    cell
      .normalize('NFKC')
      .trim()
      .replace(/^"(.*)"$/, '$1')
      .replaceAll('""', '"')
      .trim(),
  );
}
