import { isRestrictive, METADATA_MODES, waitsForGranted } from '../../../agent/engines/mariadb/lock-modes.js';
import { isInnodbLock, nameIn } from '../../../agent/engines/mariadb/lock-object.js';
import { wantedLock } from '../../graph/claims.js';
import type { LockRules } from '../engine-rules.js';

const INNODB_MODES = ['IS', 'IX', 'S,GAP', 'X,GAP', 'S', 'AUTO_INC', 'X'];

/** InnoDB's views leave out too much of a mode to say more. Who waits for whom is taken from InnoDB itself. */
export const conflicts = (mode: string, other: string): boolean =>
  INNODB_MODES.includes(mode) ? mode !== 'S' || other !== 'S' : waitsForGranted(mode, other);

export const LOCK_RULES: LockRules = {
  modes: [...INNODB_MODES, ...METADATA_MODES],
  conflicts,
  kindOf: (lock) => (isInnodbLock(lock) ? 'transaction' : lock.type === 'user lock' ? 'advisory' : 'other'),
  isOwnIdentity: () => false,
  stopsWork: (lock) => !isInnodbLock(lock) && lock.type !== 'user lock' && isRestrictive(lock.mode),
  mayHaveWritten: ({ backend }) => backend.hasTransactionId,
  keeperOf: (_graph, holder) => holder,
  subjectOf(waiter) {
    const lock = wantedLock(waiter);
    if (!lock || !isInnodbLock(lock)) return lock && { kind: 'object', name: lock.object };
    const table = `table ${nameIn(lock)}`;
    return { kind: 'rows', name: `rows of ${table}`, table, tableName: nameIn(lock) };
  },
  locksOfRow: () => [],
};
