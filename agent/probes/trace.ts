import { Binary } from './binary.js';
import { Bpftrace } from './bpftrace.js';
import { Decoder } from './decoder.js';
import type { ProbeEvent } from './event.js';
import { locate } from './locate.js';
import { requirePrivilege } from './obstacles.js';
import { childFinder, seesKernelPids } from '../host/proc/containers.js';
import { identify, statOf } from './processes.js';
import type { TraceListener, TraceRequest } from './request.js';
import type { ProbeRecord } from './script.js';
import { traceScript } from './trace-script.js';

const CATCH_UP_MILLIS = 2000;

export async function traceProgram(request: TraceRequest): Promise<string> {
  return traceScript(request, Binary.of((await locate(request.subject)).hosts, request.profile)).text;
}

/** Traces this host's part of a request until `signal` aborts or the processes end. No probe outlives it. */
export async function traceHost(
  request: TraceRequest,
  listener: TraceListener<ProbeEvent>,
  signal: AbortSignal,
): Promise<void> {
  requirePrivilege();
  const { hosts, servers, elsewhere } = await locate(request.subject);
  const identities = hosts.flatMap(({ pid }) => identify(pid) ?? []);
  const binaries = Binary.of(hosts, request.profile);
  const script = traceScript(request, binaries);
  const haveEnded = (): boolean => !identities.some(statOf);
  const isAlive = ({ host, pid, thread }: ProbeRecord): boolean => {
    const { server, pid: postmaster } = hosts[host]!;
    if (server !== null && !seesKernelPids()) return childFinder(postmaster)(pid) !== undefined;
    const identity = identify(seesKernelPids() ? thread : pid);
    return identity !== undefined && statOf(identity) !== undefined;
  };
  const decoder = new Decoder(request.profile, script.sources, hosts, isAlive, (host, address) =>
    binaries.map((binary) => binary.nameAt(host, address)).find(Boolean),
  );
  if (signal.aborted) return;

  let isArmed = false;
  let ending: { ticks: number; since: number; timer: NodeJS.Timeout } | undefined;
  const bpftrace = new Bpftrace(script, (line) => {
    const events = decoder.read(line);
    if (!events) return;
    if (!isArmed) listener.armed({ probes: script.probes, servers, elsewhere, missing: script.missing });
    isArmed = true;
    if (events.length > 0) listener.events(events);
    if (haveEnded()) end();
    if (ending && decoder.tickedAt > ending.since) {
      ending.since = Date.now();
      if (++ending.ticks === 2) stop();
    }
  });
  const stop = (): void => void bpftrace.stop();
  // Once told to end, bpftrace drops what it has not read. A new tick shows that it has caught up with one
  // processor's buffer, and a tick that is printed after that one was read shows it of all.
  const end = (): void => {
    if (isArmed) ending ??= { ticks: 0, since: Date.now(), timer: setTimeout(stop, CATCH_UP_MILLIS) };
    else stop();
  };
  signal.addEventListener('abort', end);
  bpftrace.load();
  const failure = await bpftrace.ended;
  clearTimeout(ending?.timer);
  signal.removeEventListener('abort', end);
  const last = isArmed ? decoder.finish() : [];
  if (last.length > 0) listener.events(last);
  if (isArmed && bpftrace.wasKilled)
    throw new Error('bpftrace did not end and was killed, so more events may be lost than were counted');
  if (signal.aborted) return;
  if (!haveEnded()) throw failure!;
  const server = hosts[0]?.server;
  if (server) throw new Error(`${server} has shut down; trace it again once it is up`);
}
