import type { Stretch } from './account.js';

/** What two stretches have in common. It ends before it begins if they are apart. */
export const clipped = (a: Stretch, b: Stretch): Stretch => ({
  from: Math.max(a.from, b.from),
  until: Math.min(a.until, b.until),
});

export const overlapMillis = (a: Stretch, b: Stretch): number =>
  Math.max(0, Math.min(a.until, b.until) - Math.max(a.from, b.from));

export const spanning = (stretches: Stretch[]): Stretch => ({
  from: Math.min(...stretches.map(({ from }) => from)),
  until: Math.max(...stretches.map(({ until }) => until)),
});
