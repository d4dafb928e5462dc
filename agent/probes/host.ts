import type { HoldEvent, HoldRequest, Released, StopRequest } from '../holds/hold.js';
import type { ProbeEvent } from './event.js';
import type { TraceListener, Subject, TraceRequest } from './request.js';

/** All that tracing and holding need of a host, wherever it is. What goes in and out survives JSON. */
export interface ProbeHost {
  /** The `server` of each instance that runs there. */
  find(subject: Subject): Promise<string[]>;
  script(request: TraceRequest | StopRequest): Promise<string>;
  trace(request: TraceRequest, listener: TraceListener<ProbeEvent>, signal: AbortSignal): Promise<void>;
  hold(request: HoldRequest, emit: (event: HoldEvent) => void, signal: AbortSignal): Promise<void>;
  release(only?: { id?: string; pid: number }): Promise<Released>;
}

export const LOCAL_HOST: ProbeHost = {
  find: async (subject) => (await (await import('./locate.js')).search(subject)).servers,
  script: async (request) =>
    'moment' in request
      ? (await import('../holds/stop-hold.js')).stopProgram(request)
      : (await import('./trace.js')).traceProgram(request),
  trace: async (...all) => (await import('./trace.js')).traceHost(...all),
  hold: async (...all) => (await import('../holds/run.js')).holdOnHost(...all),
  release: async (only) => (await import('../holds/release.js')).releaseHolds(only),
};
