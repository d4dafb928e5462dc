import { EventEmitter, once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import type { ProbeEvent } from '../../agent/probes/event.js';
import type { Update } from '../tracker/tracker.js';
import { linked } from '../verdict/plain.js';
import type { LinkedVerdict } from '../verdict/verdict.js';
import type { Monitor } from './monitor.js';
import { ProbeFeed } from './probe-feed.js';

export const DEFAULT_INTERVAL_MILLIS = 1000;

/** Takes the tracker's updates, and follows no incident by itself. */
export interface Subscriber {
  add(update: Update): void | Promise<void>;
  /** Those that the probes have reported by the end of the last look. */
  addEvents?(events: ProbeEvent[]): void;
  /** Why it cannot do its work just now. */
  readonly trouble?: string | undefined;
}

interface Publishing {
  probes?: ProbeFeed;
  signal: AbortSignal;
  forMillis?: number;
  /** Is called when all have had an update and its events. */
  after?: (update: Update, events: ProbeEvent[] | undefined) => void;
}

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
   * The update of each further look, until `signal` aborts. A look that is under way by then is still given.
   * It also ends after `forMillis`, but only on a confirmed verdict.
   */
  async *updates(signal?: AbortSignal, forMillis = Infinity): AsyncGenerator<Update, void> {
    const deadline = performance.now() + forMillis;
    const wake = (): void => this.wake.abort();
    signal?.addEventListener('abort', wake);
    try {
      while (!signal?.aborted) {
        const latest = this.monitor.update?.verdict;
        const left = deadline - performance.now();
        if (latest?.confirmed && left <= 0) return;
        if (latest) {
          if (latest.confirmed) await pause(Math.min(left, this.intervalMillis), this.wake.signal);
          if (!(await pause(this.monitor.lookGapMillis - this.monitor.millisSinceLook, signal))) return;
        }
        const update = await this.monitor.take();
        this.wake = new AbortController();
        this.looks.emit('update', update);
        yield update;
      }
    } finally {
      signal?.removeEventListener('abort', wake);
    }
  }

  async *verdicts(signal?: AbortSignal, forMillis?: number): AsyncGenerator<LinkedVerdict, void> {
    for await (const { verdict } of this.updates(signal, forMillis)) yield linked(verdict);
  }

  /** Gives the subscribers, in their order, the monitor's last update and each further one. It ends the probes. */
  async publish(
    subscribers: (Subscriber | undefined)[],
    { probes, signal, forMillis, after }: Publishing,
  ): Promise<void> {
    const passEvents = (): ProbeEvent[] | undefined => {
      const events = probes?.take();
      if (events) for (const subscriber of subscribers) subscriber?.addEvents?.(events);
      return events;
    };
    const pass = async (update: Update): Promise<void> => {
      for (const subscriber of subscribers) await subscriber?.add(update);
      const events = passEvents();
      after?.(update, events);
    };
    if (this.monitor.update) await pass(this.monitor.update);
    for await (const update of this.updates(signal, forMillis)) await pass(update);
    await probes?.close();
    passEvents();
  }

  /** Brings the next look of a running loop forward, as far as the gap allows. */
  async lookNow(): Promise<LinkedVerdict> {
    this.wake.abort();
    const [update] = (await once(this.looks, 'update')) as [Update];
    return linked(update.verdict);
  }
}
