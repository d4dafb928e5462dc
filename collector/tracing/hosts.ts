/** Spreads one request over the hosts that run its instances. */
import { distinct } from '../../agent/collections.js';
import { InputError } from '../../agent/errors.js';
import type { HoldEvent, HoldRequest, StopRequest } from '../../agent/holds/hold-schema.js';
import type { ProbeEvent } from '../../agent/probes/event.js';
import type { ProbeHost } from '../../agent/probes/host.js';
import type { Armed, Subject, TraceRequest } from '../../agent/probes/request-schema.js';
import type { TraceListener } from '../../agent/probes/request.js';

/** If none has an instance it is the first, which then says so. A bare process is the first host's. */
async function hostsWith(hosts: ProbeHost[], subject: Subject): Promise<ProbeHost[]> {
  if (hosts.length === 1 || 'process' in subject) return hosts.slice(0, 1);
  const found = await Promise.all(hosts.map((host) => host.find(subject)));
  // Two names may lead to one host.
  const useful = hosts.filter((_, index) =>
    found[index]!.some((server) => !found.slice(0, index).flat().includes(server)),
  );
  return useful.length > 0 ? useful : hosts.slice(0, 1);
}

export async function scriptsOf(hosts: ProbeHost[], request: TraceRequest | StopRequest): Promise<string> {
  const chosen = await hostsWith(hosts, request.subject);
  return (await Promise.all(chosen.map((host) => host.script(request)))).join('\n// The next host:\n\n');
}

/** It is armed once all hosts are, and ends on all when one fails. Each host's events keep their order. */
export async function traceAmong(
  hosts: ProbeHost[],
  request: TraceRequest,
  listener: TraceListener<ProbeEvent>,
  signal: AbortSignal,
): Promise<void> {
  const chosen = await hostsWith(hosts, request.subject);
  const armed: Armed[] = [];
  const ending = new AbortController();
  const end = (): void => ending.abort();
  if (signal.aborted) return;
  signal.addEventListener('abort', end);
  const merging: TraceListener<ProbeEvent> = {
    armed: (one) => armed.push(one) === chosen.length && listener.armed(merged(armed)),
    events: (events) => armed.length === chosen.length && listener.events(events),
  };
  const results = await Promise.allSettled(
    chosen.map((host) => host.trace(request, merging, ending.signal).finally(end)),
  );
  signal.removeEventListener('abort', end);
  for (const result of results) if (result.status === 'rejected') throw result.reason;
}

function merged(all: Armed[]): Armed {
  const servers = all.flatMap((one) => one.servers);
  return {
    probes: all.reduce((sum, { probes }) => sum + probes, 0),
    servers,
    elsewhere: all[0]!.elsewhere.filter((server) => !servers.includes(server)),
    missing: distinct(all.flatMap(({ missing }) => missing)),
  };
}

export async function holdAmong(
  hosts: ProbeHost[],
  request: HoldRequest,
  emit: (event: HoldEvent) => void,
  signal: AbortSignal,
): Promise<void> {
  const chosen = request.kind === 'lock' ? hosts.slice(0, 1) : await hostsWith(hosts, request.subject);
  if (chosen.length > 1)
    throw new InputError(
      `each of ${chosen.length} hosts could stop a process at once; narrow the hold to one with --segment`,
    );
  return chosen[0]!.hold(request, emit, signal);
}
