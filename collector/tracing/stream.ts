import { groupBy } from '../../agent/collections.js';
import type { Engine } from '../../agent/observation/types.js';
import type { LockEvent, ProbeEvent } from '../../agent/probes/event.js';
import { LOCAL_HOST, type ProbeHost } from '../../agent/probes/host.js';
import type { ProbeRequest, TraceRequest } from '../../agent/probes/request-schema.js';
import { namesLocks, namesProcesses, type TraceListener } from '../../agent/probes/request.js';
import { Catalog } from '../../agent/engines/postgresql/sql/catalog.js';
import { rowOfTag } from '../../agent/engines/postgresql/sql/locktag.js';
import { traceAmong } from './hosts.js';
import { resolveForServer, type ResolvedSelection, type Selection } from './selection.js';

/** Events that may wait for a slow server to name their objects, before the rest count as lost. */
const MAX_WAITING_EVENTS = 200_000;

export interface TraceSelection extends Selection {
  /** Acquire, release and rows, with no filter. */
  all?: boolean;
  /** Acquire and release, with no filter, but no per-row function. */
  locks?: boolean;
  stack?: boolean;
}

/** With no filter, only the paths that sleep are probed. */
export function traceRequest(
  { subject, profile, filter }: ProbeRequest,
  { all = false, locks = false, stack = false }: TraceSelection,
): TraceRequest {
  const isFiltered = namesLocks(filter) || namesProcesses(filter) || filter.slices !== undefined;
  const wide = all || isFiltered || 'process' in subject;
  return { subject, profile, filter, locks: wide || locks, rows: wide, stack };
}

/** Streams a server's events, with their objects named, until `signal` aborts. It throws one sentence and the fix. */
export async function traceServer(
  server: string,
  selection: TraceSelection,
  listener: TraceListener<ProbeEvent>,
  signal: AbortSignal,
  hosts: ProbeHost[] = [LOCAL_HOST],
): Promise<void> {
  const catalog = new Catalog(server);
  try {
    const resolved = await resolveForServer(catalog, selection, 'trace');
    await traceNaming(catalog, resolved, traceRequest(resolved, selection), listener, signal, hosts);
  } finally {
    catalog.close();
  }
}

export async function traceNaming(
  catalog: Catalog | undefined,
  { family }: ResolvedSelection,
  request: TraceRequest,
  listener: TraceListener<ProbeEvent>,
  signal: AbortSignal,
  hosts: ProbeHost[],
): Promise<void> {
  if (!catalog || !family || request.profile.keys !== 'locktag')
    return traceAmong(hosts, request, listener, signal);
  let waiting: ProbeEvent[] = [];
  let naming: Promise<void> | undefined;
  const drain = async (): Promise<void> => {
    while (waiting.length > 0) {
      const batch = waiting;
      waiting = [];
      await nameObjects(catalog, family, batch);
      listener.events(batch);
    }
    naming = undefined;
  };
  const events = (batch: ProbeEvent[]): void => {
    const last = waiting.at(-1);
    if (waiting.length < MAX_WAITING_EVENTS) waiting = waiting.concat(batch);
    else if (last?.event === 'lost') last.count += batch.length;
    else waiting.push({ event: 'lost', time: batch[0]!.time, count: batch.length });
    naming ??= drain();
  };
  try {
    await traceAmong(hosts, request, { armed: (armed) => listener.armed(armed), events }, signal);
  } finally {
    await naming;
  }
}

async function nameObjects(catalog: Catalog, family: Engine['family'], events: ProbeEvent[]): Promise<void> {
  const isLock = (event: ProbeEvent): event is LockEvent => 'key' in event && event.type !== 'barrier';
  const groups = [...groupBy(events.filter(isLock), ({ key }) => key[0] + key[1]).values()];
  const locks = await catalog.describe(groups.map(([first]) => rowOfTag(first.type, first.key, family)));
  for (const [index, { object, tag }] of locks.entries())
    for (const event of groups[index]!) Object.assign(event, { object, tag });
}
