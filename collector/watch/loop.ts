import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { LinkedVerdict } from '../verdict/verdict.js';
import type { Monitor } from './monitor.js';

export const DEFAULT_INTERVAL_MILLIS = 1000;

/** False if the signal cut it short. */
const pause = (millis: number, signal?: AbortSignal): Promise<boolean> =>
  sleep(Math.max(0, millis), true, { signal }).catch(() => false);

/** Sets the pace of looks for everything that watches: one at a time, and never two within the gap. */
export class WatchLoop {
  private wake = new AbortController();
  private readonly looks = new EventEmitter();

  constructor(
    private readonly monitor: Monitor,
    private readonly intervalMillis = DEFAULT_INTERVAL_MILLIS,
  ) {}

  /**
   * The verdict of each further look, until `signal` aborts. A look that is under way by then is still given.
   * It also ends after `forMillis`, but only on a confirmed verdict.
   */
  async *verdicts(signal?: AbortSignal, forMillis = Infinity): AsyncGenerator<LinkedVerdict, void> {
    const deadline = performance.now() + forMillis;
    const wake = (): void => this.wake.abort();
    signal?.addEventListener('abort', wake);
    try {
      while (!signal?.aborted) {
        const { latest } = this.monitor;
        const left = deadline - performance.now();
        if (latest?.confirmed && left <= 0) return;
        if (latest) {
          if (latest.confirmed) await pause(Math.min(left, this.intervalMillis), this.wake.signal);
          if (!(await pause(this.monitor.lookGapMillis - this.monitor.millisSinceLook, signal))) return;
        }
        const verdict = await this.monitor.next();
        this.wake = new AbortController();
        this.looks.emit('verdict', verdict);
        yield verdict;
      }
    } finally {
      signal?.removeEventListener('abort', wake);
    }
  }

  /** Brings the next look of a running loop forward, as far as the gap allows. */
  async lookNow(): Promise<LinkedVerdict> {
    this.wake.abort();
    const [verdict] = (await once(this.looks, 'verdict')) as [LinkedVerdict];
    return verdict;
  }
}
