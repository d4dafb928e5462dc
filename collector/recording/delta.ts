import { groupBy } from '../../agent/collections.js';

/**
 * The difference between two JSON values, whatever their shape. docs/recording.md has the grammar.
 * Applying one shares what did not change, so neither side may be modified afterwards.
 */
type Delta = unknown;

const REPLACE = 0;
const EDIT_ARRAY = 1;

type Fields = Record<string, unknown>;
const isArray = (value: unknown): value is unknown[] => Array.isArray(value);
const isFields = (value: unknown): value is Fields =>
  typeof value === 'object' && value !== null && !isArray(value);
const fieldOf = (fields: Fields, key: string): unknown =>
  Object.hasOwn(fields, key) ? fields[key] : undefined;

/** Undefined if they are equal. */
export function difference(before: unknown, now: unknown): Delta {
  if (before === now) return undefined;
  if (now === undefined) return [];
  if (isArray(before) && isArray(now)) return arrayDifference(before, now);
  if (isFields(before) && isFields(now)) return fieldsDifference(before, now);
  return typeof now === 'object' && now !== null ? [REPLACE, now] : now;
}

function fieldsDifference(before: Fields, now: Fields): Delta {
  const changes: [string, Delta][] = [];
  for (const key in now) {
    const change = difference(fieldOf(before, key), now[key]);
    if (change !== undefined) changes.push([key, change]);
  }
  for (const key in before)
    if (!Object.hasOwn(now, key) && before[key] !== undefined) changes.push([key, []]);
  return changes.length > 0 ? Object.fromEntries(changes) : undefined;
}

/** Only a guess at which items are the same thing: a wrong one costs bytes, not correctness. */
function likenessOf(item: unknown): unknown {
  if (!isFields(item)) return isArray(item) ? null : item;
  const plain = (value: unknown): string =>
    typeof value === 'string' || typeof value === 'number' ? `${value}` : '';
  for (const key in item) return `${plain(item[key])} ${plain(item.pid)}`;
  return null;
}

function arrayDifference(before: unknown[], now: unknown[]): Delta {
  if (before.length === now.length && now.every((item, index) => item === before[index])) return undefined;
  const unused = groupBy([...before.keys()].reverse(), (index) => likenessOf(before[index]));
  const pieces: unknown[][] = [];
  let run: [from: number, length: number] | undefined;
  for (const item of now) {
    const from = unused.get(likenessOf(item))?.pop();
    const change = from === undefined ? undefined : difference(before[from], item);
    if (from === undefined || change !== undefined) {
      pieces.push(from === undefined ? [item] : [from, 1, change]);
      run = undefined;
    } else if (run && run[0] + run[1] === from) run[1]++;
    else pieces.push((run = [from, 1]));
  }
  const isSame = before.length === now.length && (run?.[1] ?? 0) === now.length;
  return isSame ? undefined : [EDIT_ARRAY, ...pieces];
}

function demand(condition: boolean): asserts condition {
  if (!condition) throw new Error('a change does not fit the look before it');
}

export function applyDelta(before: unknown, delta: Delta): unknown {
  if (isFields(delta)) {
    demand(isFields(before));
    const now = { ...before };
    for (const key in delta) {
      const value = applyDelta(fieldOf(before, key), delta[key]);
      if (value === undefined) delete now[key];
      // Assigning to this one would set the prototype.
      else if (key === '__proto__')
        Object.defineProperty(now, key, { value, enumerable: true, configurable: true, writable: true });
      else now[key] = value;
    }
    return now;
  }
  if (!isArray(delta)) return delta;
  if (delta.length === 0 || delta[0] === REPLACE) return delta[1];
  demand(delta[0] === EDIT_ARRAY && isArray(before));

  // An item that could be used twice would let a small file double a look at every step.
  const used = new Uint8Array(before.length);
  const now: unknown[] = [];
  for (const piece of delta.slice(1)) {
    demand(isArray(piece));
    if (piece.length === 1) {
      now.push(piece[0]);
      continue;
    }
    const [from, length, change] = piece;
    demand(typeof from === 'number' && typeof length === 'number' && (piece.length === 2 || length === 1));
    for (let index = from; index < from + length; index++) {
      demand(used[index] === 0);
      used[index] = 1;
      now.push(piece.length === 2 ? before[index] : applyDelta(before[index], change));
    }
  }
  return now;
}
