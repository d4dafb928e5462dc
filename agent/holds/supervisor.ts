import { once } from 'node:events';
import { InputError, messageOf } from '../errors.js';
import { identify } from '../probes/processes.js';
import { Watchdog, type FromSupervisor, type ToSupervisor, type HoldEvent } from './hold.js';
import { prepareDirectory } from './records.js';

/**
 * The whole life of the supervisor process, which owns a hold. It has a session of its own, so nothing that is
 * sent to waitgraph's process group reaches it, and it lets go as soon as waitgraph is gone or silent.
 */
export async function supervise(): Promise<never> {
  process.title = 'waitgraph supervisor';
  const send = (message: FromSupervisor): Promise<unknown> =>
    new Promise((resolve) => process.send!(message, undefined, undefined, resolve));
  const ending = new AbortController();
  const watchdog = new Watchdog(
    () => ending.abort('waitgraph was frozen'),
    () => void send({ message: 'beat' }),
  );
  process.on('disconnect', () => ending.abort('waitgraph ended'));
  for (const name of ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGQUIT'])
    process.on(name, () => ending.abort('it was released on request'));
  const start = await Promise.race([
    once(ending.signal, 'abort').then(() => undefined),
    new Promise<ToSupervisor & { message: 'start' }>((resolve) =>
      process.on('message', (received: ToSupervisor) => {
        watchdog.feed();
        if (received.message === 'start') resolve(received);
        if (received.message === 'end') ending.abort('the command was interrupted');
      }),
    ),
  ]);

  let failure = null;
  try {
    if (start) await hold(start, (event) => void send({ message: 'event', event }), ending.signal);
  } catch (error) {
    failure = { text: messageOf(error), isInput: error instanceof InputError };
  }
  // A frozen waitgraph reads nothing, and is not waited for.
  setTimeout(() => process.exit(), 1000);
  await send({ message: 'done', failure });
  process.exit();
}

async function hold(
  { id, request }: ToSupervisor & { message: 'start' },
  emit: (event: HoldEvent) => void,
  signal: AbortSignal,
): Promise<void> {
  prepareDirectory();
  const record = { id, guardian: identify(process.pid)!, held: [] };
  if (request.kind === 'stop')
    return (await import('./stop-hold.js')).stopAndHold(record, request, emit, signal);
  const { lockAndHold } = await import('./lock-hold.js');
  if (!signal.aborted) await lockAndHold(record, request, emit, signal);
}
