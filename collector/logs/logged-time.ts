import type { Stretch } from '../activity/account.js';
import { clipped, overlapMillis } from '../activity/stretches.js';
import { addTo, UseTotals } from '../activity/use-table.js';

const MOST = { uses: 2000, steps: 2000 };

/** One of the equal stretches that follow `start`. */
const nth = (index: number, millis: number, start = 0): Stretch => ({
  from: start + index * millis,
  until: start + (index + 1) * millis,
});

/** Where the logged waiting went, in bounded memory. Waits come as they end, so it cannot be kept look by look. */
export class LoggedTime {
  readonly uses = new UseTotals(MOST.uses);
  private steps = new Map<number, number>();
  private stepMillis = 50;

  /** Adds one session's waiting to the load. */
  addWait({ from, until }: Stretch): void {
    while (this.steps.size > MOST.steps || until - from > MOST.steps * this.stepMillis) this.coarsen();
    for (let step = Math.floor(from / this.stepMillis); step * this.stepMillis < until; step++)
      addTo(this.steps, step, overlapMillis({ from, until }, nth(step, this.stepMillis)));
  }

  /** The average number of waiting sessions in each of `count` equal parts. */
  load(period: Stretch, count: number): number[] {
    const partMillis = Math.max(1, period.until - period.from) / count;
    const partAt = (part: number): Stretch => nth(part, partMillis, period.from);
    const parts = new Map<number, number>();
    for (const [step, millis] of this.steps) {
      const { from, until } = clipped(nth(step, this.stepMillis), period);
      if (until <= from) continue;
      for (let part = Math.floor((from - period.from) / partMillis); partAt(part).from < until; part++)
        addTo(parts, part, (millis * overlapMillis({ from, until }, partAt(part))) / (until - from));
    }
    return Array.from({ length: count }, (_, part) => (parts.get(part) ?? 0) / partMillis);
  }

  private coarsen(): void {
    const steps = new Map<number, number>();
    for (const [step, millis] of this.steps) addTo(steps, Math.floor(step / 2), millis);
    [this.steps, this.stepMillis] = [steps, 2 * this.stepMillis];
  }
}
