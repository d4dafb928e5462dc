import { remember } from '../../agent/collections.js';
import type { Slot, Stretch } from '../activity/account.js';
import { addTo, replaced, UseTable, type Amounts } from '../activity/use-table.js';
import type { Use } from '../activity/use.js';

const MOST = { uses: 2000, steps: 2000 };

/** Where the logged waiting went, in bounded memory. Waits come as they end, so it cannot be kept look by look. */
export class LoggedTime {
  private readonly table = new UseTable();
  private totals: Amounts = new Map();
  private steps = new Map<number, number>();
  private stepMillis = 50;

  add({ from, until }: Stretch, uses: { use: Use; share: number }[]): void {
    for (const { use, share } of uses) addTo(this.totals, this.table.intern(use), share * (until - from));
    if (this.table.size > 2 * MOST.uses) {
      this.totals = replaced(this.totals, this.table.replacements(this.totals, MOST.uses));
      this.table.keepOnly(this.totals.keys());
    }
    while (this.steps.size > MOST.steps || until - from > MOST.steps * this.stepMillis) this.coarsen();
    const { stepMillis } = this;
    for (let step = Math.floor(from / stepMillis); step * stepMillis < until; step++)
      addTo(this.steps, step, Math.min(until, (step + 1) * stepMillis) - Math.max(from, step * stepMillis));
  }

  /** All of it, as one slot. */
  total(period: Stretch): Slot {
    return { ...period, watchedMillis: period.until - period.from, uses: this.totals };
  }

  /** The average number of waiting sessions in each of `count` equal parts. */
  load({ from, until }: Stretch, count: number): number[] {
    const partMillis = Math.max(1, until - from) / count;
    const parts = new Map<number, number>();
    for (const [step, millis] of this.steps) {
      const [start, end] = [
        Math.max(from, step * this.stepMillis),
        Math.min(until, (step + 1) * this.stepMillis),
      ];
      for (
        let part = Math.floor((start - from) / partMillis);
        end > start && from + part * partMillis < end;
        part++
      ) {
        const overlap =
          Math.min(end, from + (part + 1) * partMillis) - Math.max(start, from + part * partMillis);
        addTo(parts, part, (millis * overlap) / (end - start));
      }
    }
    return Array.from({ length: count }, (_, part) => remember(parts, part, () => 0) / partMillis);
  }

  private coarsen(): void {
    const steps = new Map<number, number>();
    for (const [step, millis] of this.steps) addTo(steps, Math.floor(step / 2), millis);
    [this.steps, this.stepMillis] = [steps, 2 * this.stepMillis];
  }
}
