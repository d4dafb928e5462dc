import { note, type Row } from '../../rows/rows.js';

/** Past this many findings, locks or queries, the filter finds the rest. */
export const MAX_ITEMS = 200;

export const overflow = (items: unknown[]): Row[] =>
  items.length > MAX_ITEMS
    ? [{ ...note(`and ${items.length - MAX_ITEMS} more; press / to filter`), key: 'overflow' }]
    : [];
