import type { LinkedVerdict } from '../verdict/verdict.js';
import { sampleOf, type Share } from './sample.js';
import { ShapeCache } from '../text/statement-shape.js';
import { addTo, replaced, UseTable, type Amounts } from './use-table.js';

export interface Stretch {
  from: number;
  until: number;
}

export const ALL_TIME: Stretch = { from: -Infinity, until: Infinity };

/** One look, or several that were merged as they aged. */
export interface Slot extends Stretch {
  /** How much of it the looks stand for. */
  watchedMillis: number;
  /** Session-milliseconds. */
  uses: Amounts;
}

/** Newest first. What one has no room for is merged into the next, and the last grows coarser instead. */
const TIERS = [
  { slotMillis: 0, room: 600 },
  { slotMillis: 10_000, room: 360 },
  { slotMillis: 60_000, room: 360 },
  { slotMillis: 300_000, room: 360 },
];
const MOST_USES = { inSlot: 200, inAll: 10_000 };
/** A pause is a gap if it is longer than both of these. Looks may be set to be far apart. */
const GAP = { millis: 10_000, timesThePauseBefore: 4 };

/** Takes every verdict of one series, in order. */
export class Pace {
  private last: { takenAt: number; pauseMillis: number } | undefined;

  /** The time that a look stands for, which is 0 after a gap. A finding rests on both looks, so it leaves no gap. */
  millisOf({ takenAt, confirmed, findings }: LinkedVerdict): number {
    const before = this.last;
    const millis = before && confirmed ? Math.max(0, takenAt - before.takenAt) : 0;
    this.last = { takenAt, pauseMillis: millis };
    const longest = Math.max(GAP.millis, GAP.timesThePauseBefore * (before?.pauseMillis ?? 0));
    return millis > longest && findings.length === 0 ? 0 : millis;
  }
}

export type Sample = Pick<Share, 'use' | 'share'>[];

/** The costly part of adding a verdict to an account, as little and plain data, so that another thread can do it. */
export function summedSampleOf(verdict: LinkedVerdict, shapes: ShapeCache): Sample {
  const table = new UseTable();
  const shares: Amounts = new Map();
  shapes.nextLook();
  for (const { use, share } of sampleOf(verdict, shapes)) addTo(shares, table.intern(use), share);
  return [...shares].map(([use, share]) => ({ use, share }));
}

/** Where the sessions' time went, over any number of looks, in bounded memory. It has no clock and does no I/O. */
export class TimeAccount {
  private readonly tiers = TIERS.map((tier) => ({ ...tier, slots: [] as Slot[] }));
  private readonly table = new UseTable();
  private readonly shapes = new ShapeCache();
  private readonly pace = new Pace();

  /** Oldest first. */
  get slots(): readonly Slot[] {
    return this.tiers.toReversed().flatMap(({ slots }) => slots);
  }

  /** Takes every verdict, in order. Each stands for the time since the one before, unless that was a gap. */
  add(verdict: LinkedVerdict, sample?: Sample): void {
    const { takenAt, instances } = verdict;
    const millis = this.pace.millisOf(verdict);
    if (millis === 0) return;
    // A server that cannot be seen is not one at rest.
    if (instances.every(({ source }) => source === 'none')) return;
    this.shapes.nextLook();
    const uses: Amounts = new Map();
    for (const { use, share } of sample ?? sampleOf(verdict, this.shapes))
      addTo(uses, this.table.intern(use), share * millis);
    this.push(0, { from: takenAt - millis, until: takenAt, watchedMillis: millis, uses });
    if (this.table.size > 2 * MOST_USES.inAll) this.sweep();
  }

  private push(level: number, slot: Slot): void {
    const tier = this.tiers[level]!;
    const open = tier.slots.at(-1);
    const { slotMillis } = tier;
    if (open && slotMillis > 0 && Math.floor(open.from / slotMillis) === Math.floor(slot.from / slotMillis)) {
      open.from = Math.min(open.from, slot.from);
      open.until = Math.max(open.until, slot.until);
      open.watchedMillis += slot.watchedMillis;
      for (const [use, millis] of slot.uses) addTo(open.uses, use, millis);
      return;
    }
    if (open) open.uses = replaced(open.uses, this.table.replacements(open.uses, MOST_USES.inSlot));
    if (tier.slots.push(slot) <= tier.room) return;
    if (level + 1 < this.tiers.length) return this.push(level + 1, tier.slots.shift()!);
    tier.slotMillis *= 2;
    for (const each of tier.slots.splice(0)) this.push(level, each);
  }

  /** A use is kept for the most sessions that it ever had in a slot, so a recent or a sharp one outlasts a steady trickle. */
  private sweep(): void {
    const { slots } = this;
    const peaks: Amounts = new Map();
    for (const { uses, watchedMillis } of slots)
      for (const [use, millis] of uses) peaks.set(use, Math.max(peaks.get(use) ?? 0, millis / watchedMillis));
    const replacements = this.table.replacements(peaks, MOST_USES.inAll);
    for (const slot of slots) slot.uses = replaced(slot.uses, replacements);
    this.table.keepOnly(replaced(peaks, replacements).keys());
  }
}
