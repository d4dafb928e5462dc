import { distinct } from '../../../../agent/collections.js';
import type { Measure } from '../../../text/measures.js';
import { listOf } from '../../../text/words.js';
import { LOCK_MODES } from '../lock-modes.js';
import { requoted } from '../sql/identifiers.js';

/** One member of a deadlock, in the order of the cycle. */
export interface Side {
  who: string;
  /** What it waits for: a table's name, or another lock in words. Null if that is not known. */
  wants: string | null;
  /** `keys` are those of a unique index. */
  part: 'rows' | 'keys' | 'table' | 'other';
  mode: string;
  /** The columns of the table's primary key. */
  key?: string[];
}

export const IN_ONE_ORDER = 'Have every transaction take its locks in one order';

export function lockOrderOf(sides: Side[]): Measure {
  const names = distinct(sides.map(({ wants }) => wants));
  const [first] = sides;
  if (!first?.wants || names.includes(null)) return { text: IN_ONE_ORDER };
  if (names.length > 1) {
    const order = names
      .flatMap((name) => name ?? [])
      .sort((a, b) => a.localeCompare(b, 'en', { numeric: true }));
    const late = distinct(sides.filter(({ wants }) => wants === order[0]).map(({ who }) => who));
    return {
      text: `${IN_ONE_ORDER}: first ${order.join(', then ')}. Here ${listOf(late)} came to ${order[0]} last`,
    };
  }
  const table = first.wants;
  if (sides.every(({ part }) => part === 'table')) {
    const mode = LOCK_MODES.findLast((each) => sides.some((side) => side.mode === each)) ?? '';
    const clause = mode
      .replace(/Lock$/, '')
      .replace(/\B[A-Z]/g, ' $&')
      .toUpperCase();
    return {
      text: `Each had a weaker lock on ${table} when it asked for a stronger one. Begin the transaction with the stronger`,
      ...(!/^relation \d/.test(table) && { sql: [`LOCK TABLE ${requoted(table)} IN ${clause} MODE`] }),
    };
  }
  if (sides.every(({ part }) => part === 'keys'))
    return {
      text: `Have every transaction insert its rows into ${table} in one order, sorted by the unique key`,
    };
  if (!sides.every(({ part }) => part === 'rows' || part === 'keys')) return { text: IN_ONE_ORDER };
  const key = first.key?.join(', ') || 'the key';
  return {
    text: `Have every transaction take the rows of ${table} in one order. Change them sorted by ${key}, or first lock them all with SELECT … ORDER BY ${key} FOR NO KEY UPDATE`,
  };
}
