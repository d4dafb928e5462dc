import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../agent/errors.js';
import type { ProbeEvent } from '../../agent/probes/event.js';
import type { Armed } from '../../agent/probes/request-schema.js';
import type { TraceListener } from '../../agent/probes/request.js';

const MAX_WAITING_EVENTS = 100_000;
const RETRY_MILLIS = 10_000;

/** Keeps probes loaded beside a monitor, through restarts of the server, and their events until the next look. */
export class ProbeFeed {
  /** Why there are no probes just now. */
  trouble: string | undefined;
  private events: ProbeEvent[] = [];
  private lost = 0;
  private readonly ending = new AbortController();
  private running: Promise<void> | undefined;

  constructor(
    private readonly trace: (listener: TraceListener<ProbeEvent>, signal: AbortSignal) => Promise<unknown>,
  ) {}

  /** Fails if they cannot be loaded the first time. */
  arm(): Promise<Armed> {
    return new Promise((resolve, reject) => void (this.running = this.keepArmed(resolve, reject)));
  }

  take(): ProbeEvent[] {
    const { events, lost } = this;
    if (lost > 0) events.push({ event: 'lost', time: events.at(-1)!.time, count: lost });
    [this.events, this.lost] = [[], 0];
    return events;
  }

  /** Once it returns, no probe is left, and `take` gives the last events. */
  async close(): Promise<void> {
    this.ending.abort();
    await this.running;
  }

  private async keepArmed(
    onArmed: (armed: Armed) => void,
    onFailure: (error: unknown) => void,
  ): Promise<void> {
    const { signal } = this.ending;
    let wasArmed = false;
    const armed = (details: Armed): void => {
      wasArmed = true;
      this.trouble = undefined;
      onArmed(details);
    };
    do {
      try {
        await this.trace({ armed, events: (batch) => this.keep(batch) }, signal);
        if (!signal.aborted) throw new Error('the probes have ended');
      } catch (error) {
        if (!wasArmed) return onFailure(error);
        if (!this.trouble) this.keep([{ event: 'lost', time: Date.now(), count: 0 }]);
        this.trouble = `no probes: ${messageOf(error)}`;
      }
    } while (await sleep(RETRY_MILLIS, true, { signal }).catch(() => false));
  }

  private keep(batch: ProbeEvent[]): void {
    const kept = batch.slice(0, MAX_WAITING_EVENTS - this.events.length);
    for (const event of kept) this.events.push(event);
    this.lost += batch.length - kept.length;
  }
}
