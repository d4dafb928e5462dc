/**
 * The locks of abridged sessions are new in every look, but differ only in a few numbers. So each kind is written once, and
 * each lock as a character and its numbers. docs/recording.md has the grammar.
 */
import { z } from 'zod';
import { distinct, groupBy } from '../../agent/collections.js';
import { instanceSchema, parseLook, parseWith } from '../../agent/observation/schema.js';
import type { Instance, Lock, Look } from '../../agent/observation/types.js';
import { isAbridged } from './abridge.js';
import { MAX_BLOCK_BYTES } from './format.js';

const packedSchema = z.object({
  kinds: instanceSchema.shape.locks.element.omit({ pid: true }).array(),
  rows: z.string(),
});
type Packed = z.infer<typeof packedSchema>;
type Kind = Packed['kinds'][number];
export type PackedLook = Omit<Look, 'instances'> & { instances: (Instance & { packedLocks?: Packed })[] };

const FIRST_CODE = 'A'.charCodeAt(0);
const MOST_KINDS = 500;
/** What a lock's JSON takes beyond its tag and object. */
const BYTES_PER_LOCK = 100;

/** An advisory lock may be held for long, and then costs nothing where it is. */
const isPackable = (lock: Lock): boolean => isAbridged(lock) && !(lock.granted && lock.type === 'advisory');

/** A lock as its numbers, and the JSON of its kind. */
type Split = Pick<Lock, 'pid'> & { kind: string; numbers: string[] };

function split({ pid, ...lock }: Lock, now: number): Split {
  const { tag, object, waitStartedAt } = lock;
  const isShared = (number: string): boolean => number.length <= 20 && tag.split('/').includes(number);
  const numbers = (tag + object).includes('#') ? [] : distinct(object.match(/\d+/g) ?? []).filter(isShared);
  const blanked = (text: string): string =>
    text.replace(/\d+/g, (number) => (numbers.includes(number) ? `#${numbers.indexOf(number)}` : number));
  const since = waitStartedAt === null ? null : waitStartedAt - now;
  const kind: Kind = { ...lock, tag: blanked(tag), object: blanked(object), waitStartedAt: since };
  return { pid, numbers, kind: JSON.stringify(kind) };
}

/** Kinds keep the places that they had in `before`, so that they need not be written again. */
export function packLocks(look: Look, before: PackedLook | undefined): PackedLook {
  const instances = look.instances.map((instance, index) => {
    const locks = instance.locks.filter(isPackable).map((lock) => split(lock, Math.floor(instance.clock)));
    const needed = distinct(locks.map(({ kind }) => kind));
    if (needed.length === 0 || needed.length > MOST_KINDS) return instance;
    const known = before?.instances[index]?.packedLocks?.kinds.map((kind) => JSON.stringify(kind)) ?? [];
    const kinds = known.length + needed.length > MOST_KINDS ? needed : distinct([...known, ...needed]);
    const textOf = ({ kind, numbers }: Split): string =>
      String.fromCharCode(FIRST_CODE + kinds.indexOf(kind)) + numbers.join('.');
    const byPid = groupBy(locks, ({ pid }) => pid);
    const rows = instance.backends.map(({ pid }) => byPid.get(pid)?.map(textOf).join('')).join();
    const rest = instance.locks.filter((lock) => !isPackable(lock));
    return {
      ...instance,
      locks: rest,
      packedLocks: { kinds: kinds.map((kind) => JSON.parse(kind) as Kind), rows },
    };
  });
  return { ...look, instances };
}

/** Checks a look that was read from a file, and gives it back its packed locks. */
export function unpackLook(value: unknown): Look {
  const look = parseLook(value);
  let bytes = 0;
  for (const [index, { backends, locks, clock }] of look.instances.entries()) {
    const packed = (value as PackedLook).instances[index]?.packedLocks;
    if (packed === undefined) continue;
    const { kinds, rows } = parseWith(packedSchema, packed, 'list of packed locks');
    const texts = rows.split(',', backends.length);
    for (const [place, { pid }] of backends.entries())
      for (const [text] of texts[place]?.matchAll(/[^\d.][\d.]*/g) ?? []) {
        const kind = kinds[text.charCodeAt(0) - FIRST_CODE];
        if (!kind) throw new Error('a packed lock is of no kind');
        const numbers = text.slice(1).match(/\d{1,20}/g);
        const filled = (blanked: string): string =>
          blanked.replace(/#(\d+)/g, (blank, at: string) => numbers?.[Number(at)] ?? blank);
        const [tag, object] = [filled(kind.tag), filled(kind.object)];
        // One character stands for a whole lock, so a small file could fill the memory.
        if ((bytes += tag.length + object.length + BYTES_PER_LOCK) > MAX_BLOCK_BYTES)
          throw new Error('its packed locks are too many');
        const waitStartedAt = kind.waitStartedAt === null ? null : Math.floor(clock) + kind.waitStartedAt;
        locks.push({ ...kind, tag, object, pid, waitStartedAt });
      }
  }
  return look;
}
