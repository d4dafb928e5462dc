/** MariaDB's metadata locks, by the names that its views give them. The rules are those of the matrices in its `sql/mdl.cc`. */

const NAMES = {
  IX: 'INTENTION_EXCLUSIVE',
  S: 'SHARED',
  SH: 'SHARED_HIGH_PRIO',
  SR: 'SHARED_READ',
  SW: 'SHARED_WRITE',
  SU: 'SHARED_UPGRADABLE',
  SRO: 'SHARED_READ_ONLY',
  SNW: 'SHARED_NO_WRITE',
  SNRW: 'SHARED_NO_READ_WRITE',
  X: 'EXCLUSIVE',
  dml: 'BACKUP_DML',
  transactional: 'BACKUP_TRANS_DML',
  system: 'BACKUP_SYS_DML',
  ddl: 'BACKUP_DDL',
  copy: 'BACKUP_ALTER_COPY',
  commit: 'BACKUP_COMMIT',
  start: 'BACKUP_START',
  flush: 'BACKUP_FLUSH',
  flushed: 'BACKUP_WAIT_FLUSH',
  noDdl: 'BACKUP_WAIT_DDL',
  noCommit: 'BACKUP_WAIT_COMMIT',
  blockDdl: 'BACKUP_BLOCK_DDL',
  read1: 'BACKUP_FTWRL1',
  read2: 'BACKUP_FTWRL2',
} as const;

export { NAMES as MODE };

type Short = keyof typeof NAMES;

/** For each request: the granted modes that it waits for, and the waiting ones that go before it. */
const OBSTACLES: Record<Short, [granted: Short[], waiting: Short[]]> = {
  IX: [
    ['S', 'X'],
    ['S', 'X'],
  ],
  S: [['X'], ['X']],
  SH: [['X'], []],
  SR: [
    ['SNRW', 'X'],
    ['SNRW', 'X'],
  ],
  SW: [
    ['SRO', 'SNW', 'SNRW', 'X'],
    ['SNW', 'SNRW', 'X'],
  ],
  SU: [['SU', 'SNW', 'SNRW', 'X'], ['X']],
  SRO: [
    ['SW', 'SNRW', 'X'],
    ['SW', 'SNRW', 'X'],
  ],
  SNW: [['SW', 'SU', 'SNW', 'SNRW', 'X'], ['X']],
  SNRW: [['SR', 'SW', 'SU', 'SRO', 'SNW', 'SNRW', 'X'], ['X']],
  X: [['IX', 'S', 'SH', 'SR', 'SW', 'SU', 'SRO', 'SNW', 'SNRW', 'X'], []],
  dml: same('flush', 'flushed', 'noDdl', 'noCommit', 'read1', 'read2'),
  transactional: same('read1', 'read2'),
  system: same('noCommit', 'read1', 'read2'),
  ddl: same('noDdl', 'noCommit', 'blockDdl', 'read1', 'read2'),
  copy: same('read1', 'read2'),
  commit: same('noCommit', 'read2'),
  start: [
    ['start', 'flush', 'flushed', 'noDdl', 'noCommit', 'blockDdl'],
    ['flush', 'flushed', 'noDdl', 'noCommit', 'blockDdl'],
  ],
  flush: [['start'], []],
  flushed: [['start', 'dml'], []],
  noDdl: [['start', 'dml', 'ddl'], []],
  noCommit: [['start', 'dml', 'system', 'ddl', 'commit'], []],
  blockDdl: [['start', 'flush', 'flushed', 'noDdl', 'noCommit', 'blockDdl', 'ddl'], ['start']],
  read1: [['dml', 'transactional', 'system', 'ddl', 'copy'], []],
  read2: [['dml', 'transactional', 'system', 'ddl', 'copy', 'commit'], []],
};

function same(...modes: Short[]): [Short[], Short[]] {
  return [modes, modes];
}

const named = (modes: Short[]): Set<string> => new Set(modes.map((mode) => NAMES[mode]));

const BY_NAME = new Map<string, Set<string>[]>(
  Object.entries(OBSTACLES).map(([mode, lists]) => [NAMES[mode as Short], lists.map(named)]),
);
const EVERYDAY = named([
  'IX',
  'S',
  'SH',
  'SR',
  'SW',
  'dml',
  'transactional',
  'system',
  'ddl',
  'copy',
  'commit',
]);

/** The weakest first, among those of one kind. */
export const METADATA_MODES: string[] = Object.values(NAMES);

export const waitsForGranted = (wanted: string, granted: string): boolean =>
  BY_NAME.get(wanted)?.[0]?.has(granted) ?? false;

/** Priority decides the order of a queue for a metadata lock, and not arrival. */
export const yieldsToWaiting = (wanted: string, other: string): boolean =>
  BY_NAME.get(wanted)?.[1]?.has(other) ?? false;

/** Ordinary reads and writes never keep each other out. Any other mode is asked for in order to keep them out. */
export const isRestrictive = (mode: string): boolean => !EVERYDAY.has(mode);
