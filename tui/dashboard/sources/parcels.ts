/**
 * Carries a verdict from one thread to another. A structured clone of 10,000 nodes would hold the receiver for several
 * frames, and would overflow the stack on a long chain. So each object travels flat, with numbers for the objects in it.
 */
import { setImmediate as nextTurn } from 'node:timers/promises';
import { deserialize, serialize } from 'node:v8';

/** About 2 ms of the receiver's time. */
const OBJECTS_PER_PARCEL = 1000;

type Holder = Record<string, unknown> | unknown[] | Map<unknown, unknown>;

/** `value` is made of plain objects, arrays and maps. It has no bigint, so one can stand for a reference. */
export function pack(value: object): Uint8Array[] {
  const numbers = new Map<object, bigint>([[value, 0n]]);
  const refer = (item: unknown): unknown => {
    if (typeof item !== 'object' || item === null) return item;
    if (!numbers.has(item)) numbers.set(item, BigInt(numbers.size));
    return numbers.get(item);
  };
  const parcels: Uint8Array[] = [];
  let batch: Holder[] = [];
  for (const object of numbers.keys()) {
    const copy = Array.isArray(object)
      ? [...(object as unknown[])]
      : object instanceof Map
        ? new Map(object)
        : { ...object };
    if (batch.push(replaceIn(copy, refer)) < OBJECTS_PER_PARCEL) continue;
    parcels.push(serialize(batch));
    batch = [];
  }
  return [...parcels, serialize(batch)];
}

/** Gives the thread up between parcels, so that keys are answered meanwhile. */
export async function unpack<T>(parcels: Uint8Array[]): Promise<T> {
  const objects: Holder[] = [];
  for (const parcel of parcels) {
    objects.push(...(deserialize(parcel) as Holder[]));
    await nextTurn();
  }
  const resolve = (item: unknown): unknown => (typeof item === 'bigint' ? objects[Number(item)] : item);
  for (const [index, object] of objects.entries()) {
    replaceIn(object, resolve);
    if (index % OBJECTS_PER_PARCEL === 0) await nextTurn();
  }
  return objects[0] as T;
}

function replaceIn(holder: Holder, replace: (item: unknown) => unknown): Holder {
  if (Array.isArray(holder)) {
    for (let index = 0; index < holder.length; index++) holder[index] = replace(holder[index]);
  } else if (holder instanceof Map) {
    const entries = [...holder];
    holder.clear();
    for (const [key, item] of entries) holder.set(replace(key), replace(item));
  } else {
    for (const key in holder) holder[key] = replace(holder[key]);
  }
  return holder;
}
