import { remember } from '../../agent/collections.js';
import type { Stretch } from '../activity/account.js';
import { totalOf, type Load } from '../activity/summary.js';
import { addTo } from '../activity/use-table.js';
import type { TimeKind } from '../activity/use.js';
import type { Server } from './servers.js';

export const CHART_STEPS = 120;

type Sessions = Map<TimeKind, number>;

const busier = (a: Sessions | undefined, b: Sessions): Sessions => (a && totalOf(a) >= totalOf(b) ? a : b);

/** The numbers of those of `count` equal parts of `whole` that are nearest to a stretch. */
function partsOf(whole: Stretch, count: number, { from, until }: Stretch): number[] {
  const placeOf = (time: number): number =>
    (count * (time - whole.from)) / Math.max(1, whole.until - whole.from);
  const first = Math.max(0, Math.min(count - 1, Math.round(placeOf(from))));
  const end = Math.min(count, Math.max(first + 1, Math.round(placeOf(until))));
  return Array.from({ length: end - first }, (_, part) => first + part);
}

/** Each server's busiest look in each step. An average would flatten a short outage in a long period. */
export class Peaks {
  private readonly servers = new Map<Server, Map<number, Sessions>>();

  constructor(private readonly extent: Stretch) {}

  add(server: Server, stretch: Stretch, sessions: Sessions): void {
    const steps = remember(this.servers, server, () => new Map<number, Sessions>());
    for (const step of partsOf(this.extent, CHART_STEPS, stretch))
      steps.set(step, busier(steps.get(step), sessions));
  }

  /** The period is longer than the extent where a log makes it so. */
  load(period: Stretch): Load[] {
    const { from, until } = this.extent;
    const timeOf = (step: number): number => from + (step * (until - from)) / CHART_STEPS;
    const load = Array<Load>(CHART_STEPS).fill(null);
    for (const steps of this.servers.values()) {
      const own = new Map<number, Sessions>();
      for (const [step, sessions] of steps)
        for (const part of partsOf(period, CHART_STEPS, { from: timeOf(step), until: timeOf(step + 1) }))
          own.set(part, busier(own.get(part), sessions));
      for (const [part, sessions] of own) {
        const sum = (load[part] ??= new Map<TimeKind, number>());
        for (const [kind, amount] of sessions) addTo(sum, kind, amount);
      }
    }
    return load;
  }
}
