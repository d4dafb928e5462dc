/** The eight modes of the lock manager, weakest first. */
export const LOCK_MODES = [
  'AccessShareLock',
  'RowShareLock',
  'RowExclusiveLock',
  'ShareUpdateExclusiveLock',
  'ShareLock',
  'ShareRowExclusiveLock',
  'ExclusiveLock',
  'AccessExclusiveLock',
];

/** Rows and columns are in the order of LOCK_MODES. */
const CONFLICT_TABLE = [
  '.......X', //
  '......XX',
  '....XXXX',
  '...XXXXX',
  '..XX.XXX',
  '..XXXXXX',
  '.XXXXXXX',
  'XXXXXXXX',
];

const CONFLICTS = new Map(
  LOCK_MODES.map((mode, row) => [
    mode,
    LOCK_MODES.filter((_, column) => CONFLICT_TABLE[row]![column] === 'X'),
  ]),
);

export const conflictingModes = (mode: string): string[] => CONFLICTS.get(mode) ?? [];
export const conflicts = (a: string, b: string): boolean => conflictingModes(a).includes(b);
