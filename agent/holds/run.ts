import { spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { InputError } from '../errors.js';
import { installedFile, ONE_FILE_AGENT } from '../installed.js';
import { Watchdog, type FromSupervisor, type ToSupervisor } from './hold.js';
import type { HoldEvent, HoldRequest } from './hold-schema.js';
import { takeOver } from './release.js';

/**
 * Has a supervisor carry out a hold on this host, and settles once everything is released.
 * `supervisorArguments` make Node call `supervise()`; an agent that is not installed passes its own.
 */
export async function holdOnHost(
  request: HoldRequest,
  emit: (event: HoldEvent) => void,
  signal: AbortSignal,
  supervisorArguments = [installedFile(ONE_FILE_AGENT), 'supervisor'],
): Promise<void> {
  if (signal.aborted) return;
  const id = randomBytes(8).toString('hex');
  const supervisor = spawn(process.execPath, supervisorArguments, {
    detached: true,
    stdio: ['ignore', 'ignore', 'ignore', 'ipc'],
  });
  const send = (message: ToSupervisor): void => void supervisor.send(message, () => undefined);
  const end = (): void => send({ message: 'end' });
  const held = new Map<number, HoldEvent & { event: 'holding' }>();
  let done: (FromSupervisor & { message: 'done' }) | undefined;
  let hasSpoken = false;
  const watchdog = new Watchdog(
    () => supervisor.kill('SIGKILL'),
    () => {
      // Starting Node on a busy host can take longer than a silence may.
      if (!hasSpoken && !signal.aborted) watchdog.feed();
      send({ message: 'beat' });
    },
  );
  supervisor.on('message', (received: FromSupervisor) => {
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
      supervisor.on('error', reject).on('close', resolve);
      send({ message: 'start', id, request });
    });
  } finally {
    watchdog.close();
    signal.removeEventListener('abort', end);
  }

  await takeOver(id);
  for (const { hold } of held.values())
    emit({ event: 'released', hold, heldMillis: Date.now() - hold.since, reason: 'its supervisor was lost' });
  if (!done) throw new Error('the supervisor died or froze, so the hold was ended');
  if (done.failure) throw new (done.failure.isInput ? InputError : Error)(done.failure.text);
}
