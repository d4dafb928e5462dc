import { z } from 'zod';
import { InputError } from '../errors.js';
import { holdRequestSchema } from '../holds/hold-schema.js';
import type { StopRequest } from '../holds/hold.js';
import { addressSchema, inspectionSchema } from '../host/inspection-schema.js';
import { HostInspector } from '../host/inspector.js';
import { stackRequestSchema } from '../host/stacks/stack-schema.js';
import { takeStacks } from '../host/stacks/take.js';
import { parseWith } from '../observation/schema.js';
import type { Instance } from '../observation/types.js';
import { readRunningPlan } from '../engines/postgresql/plans/read.js';
import { planRequestSchema } from '../engines/postgresql/plans/request-schema.js';
import type { ProbeEvent } from '../probes/event.js';
import type { ProbeHost } from '../probes/host.js';
import { subjectSchema, traceRequestSchema } from '../probes/request-schema.js';
import type { TraceRequest } from '../probes/request.js';
import type { Call } from './protocol.js';

export type Services = Record<
  Call,
  (request: unknown, emit: (event: object) => void, signal: AbortSignal) => Promise<unknown>
>;

const inspection = z.object({ named: z.string(), sites: z.array(inspectionSchema) });

const oneHold = z.object({ id: z.string().optional(), pid: z.int() }).optional();

/** Past this, events are counted as lost rather than kept for a slow link. */
const MAX_UNSENT_BYTES = 8 << 20;

const traceRequest = (value: unknown): TraceRequest => parseWith(traceRequestSchema, value, 'request');

function stopRequest(value: unknown): StopRequest {
  const request = parseWith(holdRequestSchema, value, 'request');
  if (request.kind === 'lock') throw new InputError('an agent opens no connection of its own');
  return request;
}

function withFactsOnly(instance: Instance): Instance {
  const backends = instance.backends.filter(({ process, executor, hold }) => process ?? executor ?? hold);
  return instance.source === 'titles' ? instance : { ...instance, backends };
}

/** What an agent does for its collector. */
export function hostServices(host: ProbeHost): Services {
  const inspector = new HostInspector();
  return {
    locate: (request) => inspector.locate(parseWith(z.array(addressSchema), request, 'request')),
    async inspect(request) {
      const { named, sites } = parseWith(inspection, request, 'request');
      await inspector.inspect(named, sites);
      return sites.map(({ instance }) => withFactsOnly(instance));
    },
    stacks: (request, _emit, signal) => takeStacks(parseWith(stackRequestSchema, request, 'request'), signal),
    plan: (request) => readRunningPlan(parseWith(planRequestSchema, request, 'request')),
    find: async (request, emit) =>
      emit({ answer: await host.find(parseWith(subjectSchema, request, 'request')) }),
    script: async (request, emit) => {
      const isStop = typeof request === 'object' && request && 'moment' in request;
      emit({ answer: await host.script(isStop ? stopRequest(request) : traceRequest(request)) });
    },
    release: async (request, emit) =>
      emit({ answer: await host.release(parseWith(oneHold, request, 'request')) }),
    hold: (request, emit, signal) => host.hold(stopRequest(request), emit, signal),
    trace(request, emit, signal) {
      let lost = 0;
      const events = (batch: ProbeEvent[]): void => {
        if (process.stdout.writableLength > MAX_UNSENT_BYTES) return void (lost += batch.length);
        emit({ events: lost > 0 ? [{ event: 'lost', time: batch[0]!.time, count: lost }, ...batch] : batch });
        lost = 0;
      };
      return host.trace(traceRequest(request), { armed: (armed) => emit({ armed }), events }, signal);
    },
  };
}
