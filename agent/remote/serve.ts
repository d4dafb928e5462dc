import { InputError, messageOf, within } from '../errors.js';
import { Watchdog } from '../holds/hold.js';
import { parseWith } from '../observation/schema.js';
import { KEEP_ALIVE_MILLIS, PROTOCOL, readValues, toAgentSchema, type FromAgent } from './protocol.js';
import type { Services } from './services.js';

/** Over a cut link, input never ends. */
const ABANDONED_MILLIS = 4 * KEEP_ALIVE_MILLIS;
const FLUSH_MILLIS = 1000;

/**
 * Answers a collector on standard input and output. It returns when the input ends or the collector falls silent,
 * once every trace and hold has ended.
 */
export async function serve(services: Services, signal?: AbortSignal): Promise<void> {
  const running = new Map<number, { ending: AbortController; ended: Promise<void>; watchdog?: Watchdog }>();
  const send = (message: FromAgent | { waitgraph: 'agent'; protocol: number; now: number }): void =>
    void process.stdout.write(`${JSON.stringify(message)}\n`);
  const beat = (): void => send({ beat: true });

  const answer = async (id: number, work: () => Promise<unknown>): Promise<void> => {
    try {
      send({ id, done: true, result: await Promise.resolve().then(work) });
    } catch (error) {
      send({ id, error: messageOf(error).slice(0, 2000), isInput: error instanceof InputError });
    }
    running.get(id)?.watchdog?.close();
    running.delete(id);
  };

  const receive = (value: unknown): void => {
    const message = parseWith(toAgentSchema, value, 'message for an agent');
    for (const { watchdog } of running.values()) watchdog?.feed();
    if ('abort' in message) running.get(message.abort)?.ending.abort();
    if (!('call' in message)) return;
    const { id, call, request } = message;
    if (running.has(id)) throw new InputError(`call ${id} is under way already`);
    const ending = new AbortController();
    const isStream = !['locate', 'inspect', 'stacks', 'plan'].includes(call);
    const watchdog = isStream ? new Watchdog(() => ending.abort(), beat) : undefined;
    const emit = (event: object): void => send({ id, event: { ...event } });
    const ended = answer(id, () => services[call](request, emit, ending.signal));
    running.set(id, { ending, watchdog, ended });
  };

  let abandoned: NodeJS.Timeout | undefined;
  try {
    await new Promise<void>((resolve, reject) => {
      abandoned = setTimeout(resolve, ABANDONED_MILLIS);
      const onValue = (value: unknown): void => {
        abandoned?.refresh();
        try {
          receive(value);
        } catch (error) {
          reject(error instanceof Error ? error : new Error(String(error)));
        }
      };
      readValues(process.stdin, onValue, () => reject(new InputError('a message is too long')));
      process.stdin.on('end', resolve).on('error', resolve).resume();
      process.stdout.on('error', () => resolve());
      signal?.addEventListener('abort', () => resolve());
      send({ waitgraph: 'agent', protocol: PROTOCOL, now: Date.now() });
    });
  } finally {
    clearTimeout(abandoned);
    process.stdin.destroy();
    for (const { ending } of running.values()) ending.abort();
    await Promise.all([...running.values()].map(({ ended }) => ended));
    const written = new Promise((resolve) => process.stdout.write('', resolve));
    await within(FLUSH_MILLIS, written, 'no reader').catch(() => process.stdout.destroy());
  }
}
