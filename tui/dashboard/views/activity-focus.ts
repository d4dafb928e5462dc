import type { Stretch } from '../../../collector/activity/account.js';
import { DIMENSIONS, type Dimension, type Use } from '../../../collector/activity/use.js';
import type { Row } from '../../rows/rows.js';
import type { Moment } from './view.js';

/** What the Activity view is looking at. */
export interface Focus {
  lengthMillis: number;
  /** Null while it follows the latest look. */
  until: number | null;
  /** In the order in which they were chosen. */
  narrowed: { dimension: Dimension; name: string }[];
  expanded: boolean;
}

const MINUTE = 60_000;
const LENGTHS = [1 / 6, 1 / 2, 1, 5, 15, 60, 360, 1440, Infinity].map((minutes) => minutes * MINUTE);

export const INITIAL_FOCUS: Focus = { lengthMillis: 5 * MINUTE, until: null, narrowed: [], expanded: false };

export const rowKey = (dimension: Dimension, name: string): string => `${dimension} ${name}`;

/** All that there is to choose from. */
function extentOf({ history, verdict }: Moment): Stretch {
  const until = verdict.takenAt;
  return { from: history.time.slots.reduce((least, { from }) => Math.min(least, from), until), until };
}

export function stretchOf(focus: Focus, moment: Moment): Stretch {
  const extent = extentOf(moment);
  // A replay may have jumped away from the chosen time.
  const until =
    focus.until !== null && focus.until > extent.from ? Math.min(focus.until, extent.until) : extent.until;
  return { from: Math.max(extent.from, until - focus.lengthMillis), until };
}

export function testOf({ narrowed }: Focus, filter: string): (use: Use) => boolean {
  const text = filter.toLowerCase();
  return (use) =>
    narrowed.every(({ dimension, name }) => use[dimension] === name) &&
    (!text ||
      [...DIMENSIONS, 'rootStatement' as const].some((field) => use[field]?.toLowerCase().includes(text)));
}

export function focusAfter(
  focus: Focus,
  key: string,
  selected: Row | undefined,
  moment: Moment,
): Focus | undefined {
  const { narrowed } = focus;
  switch (key) {
    case 'enter': {
      const dimension = DIMENSIONS.find((one) => selected?.key?.startsWith(rowKey(one, '')));
      if (!selected?.key || !dimension || narrowed.some((step) => step.dimension === dimension)) return focus;
      const name = selected.key.slice(rowKey(dimension, '').length);
      return { ...focus, narrowed: [...narrowed, { dimension, name }] };
    }
    case 'escape':
      if (narrowed.length > 0) return { ...focus, narrowed: narrowed.slice(0, -1) };
      return focus.until === null ? undefined : { ...focus, until: null };
    case 'e':
      return { ...focus, expanded: !focus.expanded };
    case 'z': {
      const { from, until } = stretchOf(focus, moment);
      return { ...focus, lengthMillis: LENGTHS.findLast((length) => length < until - from) ?? LENGTHS[0]! };
    }
    case 'Z':
      return { ...focus, lengthMillis: LENGTHS.find((length) => length > focus.lengthMillis) ?? Infinity };
    case '<':
    case '>': {
      const [extent, { from, until }] = [extentOf(moment), stretchOf(focus, moment)];
      const step = (key === '<' ? from - until : until - from) / 2;
      const moved = Math.max(extent.from + (until - from), until + step);
      return { ...focus, until: moved < extent.until ? moved : null };
    }
    default:
      return undefined;
  }
}
