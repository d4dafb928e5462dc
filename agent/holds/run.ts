import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { InputError } from '../errors.js';
import { installedFile, ONE_FILE_AGENT } from '../installed.js';
import { Watchdog, type FromGuardian, type ToGuardian, type HoldEvent, type HoldRequest } from './hold.js';
import { takeOver } from './release.js';

/**
 * Has a guardian carry out a hold on this host, and settles once everything is released.
 * `guardianArguments` make Node call `guard()`; an agent that is not installed passes its own.
 */
export async function holdOnHost(
  request: HoldRequest,
  emit: (event: HoldEvent) => void,
  signal: AbortSignal,
  guardianArguments = [installedFile(ONE_FILE_AGENT), 'guardian'],
): Promise<void> {
  if (signal.aborted) return;
  const id = randomBytes(8).toString('hex');
  const guardian = spawn(process.execPath, guardianArguments, {
    detached: true,
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  });
  const send = (message: ToGuardian): void => void guardian.send(message, () => undefined);
  const end = (): void => send({ message: 'end' });
  const held = new Map<number, HoldEvent & { event: 'holding' }>();
  let done: (FromGuardian & { message: 'done' }) | undefined;
  let hasSpoken = false;
  const watchdog = new Watchdog(
    () => guardian.kill('SIGKILL'),
    () => {
      // Starting Node on a busy host can take longer than a silence may.
      if (!hasSpoken && !signal.aborted) watchdog.feed();
      send({ message: 'beat' });
    },
  );
  guardian.on('message', (received: FromGuardian) => {
    hasSpoken = true;
    watchdog.feed();
    if (received.message === 'done') done = received;
    if (received.message !== 'event') return;
    const { event } = received;
    if (event.event === 'holding') held.set(event.hold.pid, event);
    if (event.event === 'released') held.delete(event.hold.pid);
    emit(event);
  });
  signal.addEventListener('abort', end);
  try {
    await new Promise((resolve, reject) => {
      guardian.on('error', reject).on('close', resolve);
      send({ message: 'start', id, request });
    });
  } finally {
    watchdog.close();
    signal.removeEventListener('abort', end);
  }

  await takeOver(id);
  for (const { hold } of held.values())
    emit({ event: 'released', hold, heldMillis: Date.now() - hold.since, reason: 'its guardian was lost' });
  if (!done) throw new Error('the guardian died or froze, so the hold was ended');
  if (done.failure) throw new (done.failure.isInput ? InputError : Error)(done.failure.text);
}
