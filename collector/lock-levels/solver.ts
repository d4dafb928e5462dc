import { InputError } from '../../agent/errors.js';
import { conflicts, LOCK_MODES } from '../engines/postgresql/lock-modes.js';

const MAX_ASSIGNMENTS = 100_000;

/** Square and symmetric. The diagonal says whether two of one class conflict. */
export interface ConflictTable {
  names: string[];
  conflicts: boolean[][];
}

export const MODE_TABLE: ConflictTable = {
  names: LOCK_MODES,
  conflicts: LOCK_MODES.map((a) => LOCK_MODES.map((b) => conflicts(a, b))),
};

/** Every way to give each class a lock mode so that exactly the wanted pairs conflict, weakest first. */
export function solve({ conflicts: wanted }: ConflictTable): string[][] {
  // With one class of each distinct row placed first, the rest can always follow, so no long search ends in nothing.
  const rows = wanted.map(String);
  const isRepeat = (index: number): number => Number(rows.indexOf(rows[index]!) < index);
  const order = [...rows.keys()].sort((a, b) => isRepeat(a) - isRepeat(b));
  const modes: number[] = [];
  const found: string[] = [];
  const place = (placed: number): void => {
    const next = order[placed];
    if (next === undefined) {
      if (found.push(modes.join('')) > MAX_ASSIGNMENTS)
        throw new InputError(
          `more than ${MAX_ASSIGNMENTS} assignments fit; merge the classes that have the same conflicts`,
        );
      return;
    }
    for (const [mode, row] of MODE_TABLE.conflicts.entries()) {
      modes[next] = mode;
      if (order.every((other, at) => at > placed || row[modes[other]!] === wanted[next]![other]))
        place(placed + 1);
    }
  };
  place(0);
  return found.sort().map((digits) => [...digits].map((digit) => LOCK_MODES[Number(digit)]!));
}
