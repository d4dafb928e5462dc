import type { ConflictTable } from './solver.js';

const TRAITS = {
  'plain update': { splits: false, chains: true, moves: false },
  'plain delete': { splits: false, chains: false, moves: false },
  'split update': { splits: true, chains: false, moves: true },
  'update with a motion': { splits: false, chains: true, moves: true },
  'delete with a motion': { splits: false, chains: false, moves: true },
};

export type DmlClass = keyof typeof TRAITS;
export const DML_CLASSES = Object.keys(TRAITS) as DmlClass[];

export const DML_RULES = [
  'Anything conflicts with a split update, which deletes a row on one segment and inserts it on another.',
  'An update that leaves a chain of updated tuples conflicts with anything that has a motion, which cannot be run again for the newer tuple.',
];

export function mustSerialise(first: DmlClass, second: DmlClass): boolean {
  const [a, b] = [TRAITS[first], TRAITS[second]];
  return a.splits || b.splits || (a.chains && b.moves) || (b.chains && a.moves);
}

export const DML_TABLE: ConflictTable = {
  names: DML_CLASSES,
  conflicts: DML_CLASSES.map((a) => DML_CLASSES.map((b) => mustSerialise(a, b))),
};
