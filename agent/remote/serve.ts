import { InputError, messageOf, within } from '../errors.js';
import { Watchdog } from '../holds/hold.js';
import { parseWith } from '../observation/schema.js';
import { orNothing } from '../host/proc/process.js';
import { KEEP_ALIVE_MILLIS, PROTOCOL, readLines, toAgentSchema, type FromAgent } from './protocol.js';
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

  const answer = async (id: number, work: () => Promise<unknown>): Promise<void> => {
    try {
      send({ id, done: true, result: await Promise.resolve().then(work) });
    } catch (error) {
      send({ id, error: messageOf(error).slice(0, 2000), isInput: error instanceof InputError });
    }
    running.get(id)?.watchdog?.close();
    running.delete(id);
  };

  const receive = (line: string): void => {
    const message = parseWith(
      toAgentSchema,
      orNothing(() => JSON.parse(line) as unknown),
      'message for an agent',
    );
    for (const { watchdog } of running.values()) watchdog?.feed();
    if ('abort' in message) running.get(message.abort)?.ending.abort();
    if (!('call' in message)) return;
    const { id, call, request } = message;
    if (running.has(id)) throw new InputError(`call ${id} is under way already`);
    const ending = new AbortController();
    const isStream = !['locate', 'inspect', 'stacks', 'plan'].includes(call);
    running.set(id, {
      ending,
      watchdog: isStream
        ? new Watchdog(
            () => ending.abort(),
            () => send({ beat: true }),
          )
        : undefined,
      ended: answer(id, () =>
        services[call](request, (event) => send({ id, event: { ...event } }), ending.signal),
      ),
    });
  };

  let abandoned: NodeJS.Timeout | undefined;
  try {
    await new Promise<void>((resolve, reject) => {
      abandoned = setTimeout(resolve, ABANDONED_MILLIS);
      const onLine = (line: string): void => {
        abandoned?.refresh();
        try {
          receive(line);
        } catch (error) {
          reject(error instanceof Error ? error : new Error(String(error)));
        }
      };
      readLines(process.stdin, onLine, () => reject(new InputError('a message is too long')));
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
