/** What an engine gives for a hold that takes its lock through SQL. */
import type { LockRequest } from './hold.js';

export const ANSWER_MILLIS = 4000;
/** The server ends the session this long after the lease, should the supervisor be frozen or cut off. */
export const BACKSTOP_MILLIS = 2000;

export type WantedLock = Omit<LockRequest, 'target'>;

export interface LockSession {
  server: string;
  ended: Promise<unknown>;
  /** Gives its own id, and the server's start in epoch microseconds. */
  take(): Promise<{ pid: number; started: string }>;
  letGo(): Promise<unknown>;
  end(): Promise<void>;
}

export const gaveUpOn = (lock: string): Error =>
  new Error(`gave up waiting for ${lock}, as others would queue behind us; waitgraph top shows who has it`);
