import { z } from 'zod';
import { holdOnHost } from '../hold/run.js';
import type { HoldRequest } from '../hold/hold.js';
import { releaseHolds } from '../hold/release.js';
import { HostInspector } from '../host/inspector.js';
import type { Address } from '../host/site.js';
import { instanceSchema, parseWith } from '../observation-schema.js';
import type { Instance } from '../observation.js';
import type { TraceRequest } from '../probe/request.js';
import { traceHost } from '../probe/trace.js';
import type { Call } from './protocol.js';

export type Services = Record<Call, (request: unknown, emit: (event: object) => void, signal: AbortSignal) => Promise<unknown>>;

const whole = z.number().int();
const address: z.ZodType<Address> = z.union([
  z.object({ backend: z.object({ pid: whole, ageMillis: z.number(), clientPort: whole.nullable() }) }),
  z.object({ endpoint: z.object({ host: z.string(), address: z.string(), port: whole }) }),
]);
const inspection = z.object({
  named: z.string(),
  sites: z.array(z.object({ address, instance: instanceSchema, lockers: z.array(whole) })),
});

const withFactsOnly = (instance: Instance): Instance =>
  instance.source === 'titles' ? instance : { ...instance, backends: instance.backends.filter(({ process, executor, hold }) => process ?? executor ?? hold) };

/** What an agent does for its collector. */
export function hostServices(): Services {
  const inspector = new HostInspector();
  return {
    locate: (request) => inspector.locate(parseWith(z.array(address), request, 'request')),
    async inspect(request) {
      const { named, sites } = parseWith(inspection, request, 'request');
      await inspector.inspect(named, sites);
      return sites.map(({ instance }) => withFactsOnly(instance));
    },
    trace: (request, emit, signal) => traceHost(request as TraceRequest, { armed: (armed) => emit({ armed }), events: (events) => emit({ events }) }, signal),
    hold: (request, emit, signal) => holdOnHost(request as HoldRequest, emit, signal),
    release: (request) => releaseHolds(request as undefined),
  };
}
