import { z } from 'zod';
import { holdEventSchema, releasedSchema } from '../holds/hold-schema.js';
import type { Hold } from '../holds/hold.js';
import { parseWith } from '../observation/schema.js';
import { probeEventSchema } from '../probes/event.js';
import { LOCAL_HOST, type ProbeHost } from '../probes/host.js';
import { armedSchema } from '../probes/request-schema.js';
import type { Channel } from './channel.js';
import type { Call } from './protocol.js';

const traceMessage = z.union([
  z.object({ armed: armedSchema }),
  z.object({ events: z.array(probeEventSchema) }),
]);

/** Tracing and holding through an agent. Times arrive on its host's clock, and leave on ours. */
export function probeHostAt(host: string, open: () => Promise<Channel>): ProbeHost {
  const naming = async <T>(work: (channel: Channel) => Promise<T>): Promise<T> => {
    const channel = await open();
    return work(channel).catch((error: Error) => {
      throw Object.assign(error, { message: `on ${host}: ${error.message}` });
    });
  };
  const ask = <T>(call: Call, request: unknown, schema: z.ZodType<T>): Promise<T> =>
    naming(async (channel) => {
      let answer: unknown;
      // As a stream, so that a host that falls silent is given up on.
      await channel.stream(call, request, (event) => (answer = event), new AbortController().signal);
      return parseWith(z.object({ answer: schema }), answer, 'answer').answer;
    });
  const onOurClock = (hold: Hold, { skewMillis }: Channel): void =>
    void Object.assign(hold, { since: hold.since - skewMillis, leaseEndsAt: hold.leaseEndsAt - skewMillis });

  return {
    find: (subject) => ask('find', subject, z.array(z.string())),
    script: (request) => ask('script', request, z.string()),
    async release(only) {
      const answer = await ask('release', only, releasedSchema);
      for (const hold of answer.released) onOurClock(hold, await open());
      return answer;
    },
    trace: (request, listener, signal) =>
      naming((channel) => {
        const onEvent = (value: object): void => {
          const message = parseWith(traceMessage, value, 'event');
          if ('armed' in message) return listener.armed(message.armed);
          for (const event of message.events) event.time -= channel.skewMillis;
          listener.events(message.events);
        };
        return channel.stream('trace', request, onEvent, signal);
      }),
    hold(request, emit, signal) {
      // It needs nothing of the server's host, and so no password has to go there.
      if (request.kind === 'lock') return LOCAL_HOST.hold(request, emit, signal);
      return naming((channel) => {
        const onEvent = (value: object): void => {
          const event = parseWith(holdEventSchema, value, 'event');
          if ('hold' in event) onOurClock(event.hold, channel);
          emit(event);
        };
        return channel.stream('hold', request, onEvent, signal);
      });
    },
  };
}
