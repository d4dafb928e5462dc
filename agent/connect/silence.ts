import { TimeoutError, within } from '../errors.js';

/** However steadily a server answers, nothing is waited for longer than this. */
const LONGEST_MILLIS = 60_000;

const quietFrom = new WeakMap<AbortSignal, number>();

/** The server behind the connections of `signal` has answered, or will be busy for `busyMillis` with what we ask. */
export function noteAnswer(signal: AbortSignal, busyMillis = 0): void {
  quietFrom.set(signal, performance.now() + busyMillis);
}

/** As `within`, but each answer starts the time anew, so that a distant server is not taken for a frozen one. */
export async function unlessSilent<T>(
  signal: AbortSignal,
  millis: number,
  work: Promise<T>,
  what: string,
): Promise<T> {
  const latest = performance.now() + LONGEST_MILLIS;
  let isSettled = false;
  const settled = work.finally(() => (isSettled = true));
  for (let left = millis; left > 0;) {
    try {
      return await within(left, settled, what);
    } catch (error) {
      if (isSettled || !(error instanceof TimeoutError)) throw error;
      left = Math.min(latest, (quietFrom.get(signal) ?? -Infinity) + millis) - performance.now();
    }
  }
  throw new TimeoutError(`${what} within ${millis / 1000} s`);
}
