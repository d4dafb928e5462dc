/** What is asked of a hold and what it reports: plain data that survives JSON. */
import type { Target } from '../connect/target.js';
import type { Armed, ProbeRequest } from '../probes/request.js';

export type Moment = 'release' | 'acquire' | 'send' | 'recv' | 'eos';

/** Stops processes at a probe point. */
export interface StopRequest extends ProbeRequest {
  kind: 'stop';
  moment: Moment;
  /** How many processes to catch, and how long to wait for them. */
  count: number;
  patienceMillis: number;
  leaseMillis: number;
  /** Names for the report alone, by the words of a lock's key in hexadecimal, joined by a slash. */
  names: Record<string, string>;
}

/** Takes a lock through SQL. */
export interface LockRequest {
  kind: 'lock';
  target: Target;
  statement: string;
  /** In words: `AccessExclusiveLock on table public.t`. */
  lock: string;
  patienceMillis: number;
  leaseMillis: number;
}

export type HoldRequest = StopRequest | LockRequest;

/** One held process. Times are epoch milliseconds on the clock of the host that holds it. */
export interface Hold {
  /** Of the command that made it, which may hold several processes. */
  id: string;
  /** As the server reports it. */
  pid: number;
  /** `host:port` as that command named it; null for a bare process. */
  server: string | null;
  /** The postmaster's start in epoch microseconds, which `Instance.identity` begins with. */
  serverStartedAt: string | null;
  /** The postmaster's pid on this host; null for a lock that was taken through SQL, and for a bare process. */
  postmaster: number | null;
  segment: number | null;
  /** `lock`: the backend is our own and not stopped. */
  moment: Moment | 'lock';
  /** Follows "pid 7 is": `stopped as it is about to release AccessExclusiveLock on table public.t`. */
  state: string;
  since: number;
  leaseEndsAt: number;
}

export interface ListedHold extends Hold {
  /** Its guardian is dead or frozen, or the lease is over: only `waitgraph release` will end it. */
  expired: boolean;
}

export interface Released {
  released: Hold[];
  /** Commands that had caught nothing yet, and now will not. */
  disarmed: number;
  /** Root's holds, which another user cannot release. */
  forbidden: number;
}

export type HoldEvent =
  | ({ event: 'armed' } & Armed)
  | { event: 'holding'; hold: Hold }
  | { event: 'released'; hold: Hold; heldMillis: number; reason: string };

/** The two sides tell each other at every beat that they are running. */
export const BEAT_MILLIS = 250;
const MISSED_BEATS = 12;

export type ToGuardian = { message: 'start'; id: string; request: HoldRequest } | { message: 'beat' | 'end' };
export type FromGuardian =
  | { message: 'beat' }
  | { message: 'event'; event: HoldEvent }
  | { message: 'done'; failure: { text: string; isInput: boolean } | null };

/** Counts its own beats, not time, so that having been suspended ourselves raises no alarm. */
export class Watchdog {
  private missed = 0;
  private readonly timer: NodeJS.Timeout;

  constructor(onSilence: () => void, onBeat?: () => void) {
    this.timer = setInterval(() => {
      onBeat?.();
      if (++this.missed === MISSED_BEATS) onSilence();
    }, BEAT_MILLIS);
  }

  feed(): void {
    this.missed = 0;
  }

  close(): void {
    clearInterval(this.timer);
  }
}
