import { z } from 'zod';
import { InputError } from '../../agent/errors.js';
import type { ConflictTable } from './solver.js';

export const MAX_TABLE_BYTES = 2 ** 20;
export const MAX_CLASSES = 32;

const YES = /^(x|1|y|yes|true|✓)$/i;
const NO = /^([.·-]?|0|n|no|false)$/i;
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

function fromGrid(text: string): ConflictTable {
  const lines = text
    .split(/\r?\n|\r/)
    .map((line, index) => ({ number: index + 1, line }))
    .filter(({ line }) => /[\p{L}\d]/u.test(line) && !line.startsWith('#'));
  const last = lines.at(-1)?.line ?? '';
  const separator =
    ['\t', '|', ';', ','].find((mark) => last.includes(mark)) ?? (/\S\s\s+\S/.test(last) ? /\s\s+/ : /\s+/);
  const [header, ...rows] = lines.map(({ number, line }) => ({
    number,
    cells: (typeof separator === 'string' ? line : line.trim())
      .replace(/^ *\|(.*)\| *$/, '$1')
      .split(separator)
      .map((cell) =>
        cell
          .trim()
          .replace(/^"(.*)"$/, '$1')
          .trim(),
      ),
  }));
  checkSize(rows.length);
  const names = rows.map(({ cells }) => cells[0]!);
  const heads = header!.cells.slice(0, header!.cells.findLastIndex(Boolean) + 1).slice(-names.length);
  const columns = names.map((name) => {
    const column = heads.indexOf(name);
    if (column < 0)
      throw new InputError(`line ${header!.number}: the header has no column for the row "${name}"`);
    return column + 1;
  });
  const conflicts = rows.map(({ number, cells }) => {
    if (cells.length <= names.length || cells.slice(names.length + 1).some(Boolean))
      throw new InputError(`line ${number}: expected a name and ${names.length} cells, one for each row`);
    return columns.map((column) => {
      const cell = cells[column]!;
      if (!YES.test(cell) && !NO.test(cell))
        throw new InputError(`line ${number}: "${cell}" should be X for a conflict, or a dot`);
      return YES.test(cell);
    });
  });
  return { names, conflicts };
}
