import { remember } from '../collections.js';
import type { MemoryReader } from '../engines/postgresql/family/driver.js';
import { driverOf, hostSupportFor } from '../engines/postgresql/family/drivers.js';
import {
  bareBackend,
  isIdle,
  isSeenFromOutside,
  isStopped,
  shellPlaceOf,
  type Backend,
  type Instance,
  type ProcessFacts,
} from '../observation/types.js';
import { identify, statOf, type Identity } from '../probes/processes.js';
import { addHolds } from './held-backends.js';
import type { Address, Inspection } from './inspection-schema.js';
import { postmasterAt, type Inspecting } from './inspection.js';
import { childFinder, hasOtherPids, innermostPid, seesKernelPids } from './proc/containers.js';
import { LastingWaits } from './proc/lasting-waits.js';
import { readPhase } from './proc/phase.js';
import { childrenOfPostmaster } from './proc/postmaster.js';
import { kernelFunctionOf, machineId, processFacts, readStat, type ProcessStat } from './proc/process.js';
import { backendsFromTitles, backgroundFromTitles } from './proc/titles.js';

/** Of the idle sessions that hold nothing, this many are checked for being stopped. Each costs one small read. */
const BYSTANDERS_CHECKED = 500;

/** Adds what /proc and process memory show, on the host where it runs. */
export class HostInspector implements Inspecting {
  private readonly memoryReaders = new Map<string, MemoryReader>();
  private readonly inContainers = new Map<string, Identity | undefined>();
  private readonly lastingWaits = new Map<string, LastingWaits>();

  async locate(addresses: Address[]): Promise<(string | null)[]> {
    const postmasters = await Promise.all(addresses.map(postmasterAt));
    return postmasters.map((pid) => (pid === undefined ? null : machineId()));
  }

  async inspect(named: string, sites: Inspection[]): Promise<void> {
    const postmasters = await Promise.all(sites.map((site) => this.find(site)));
    await Promise.all(sites.map(({ instance }, index) => addPhase(instance, postmasters[index])));
    const memory = sites[0] && this.memoryReaderFor(named, sites[0].instance);
    // Nothing is awaited in this loop, so that all processes are read at nearly one moment.
    memory?.beginLook();
    const found = sites.flatMap((site, index) => {
      const pid = postmasters[index];
      if (pid === undefined) return [];
      const { instance } = site;
      const container = hasOtherPids(pid) ? 'from outside' : seesKernelPids() ? undefined : 'from inside';
      instance.postmaster = {
        machine: machineId(),
        pid,
        state: readStat(pid)?.state ?? '',
        ...(container && { container }),
      };
      if (instance.source === 'none') addTitles(instance, pid);
      addProcessFacts(site, pid);
      if (instance.source === 'titles') addBackground(instance, pid);
      // With the port, the sockets of the server's own processes can be followed.
      if ('endpoint' in site.address && (instance.phase ?? instance.backends.some(isServersOwn)))
        instance.port = site.address.endpoint.port;
      if (memory) instance.blindSpots.push(...memory.read(pid, instance));
      return instance;
    });
    for (const instance of found) {
      const waits = remember(this.lastingWaits, instance.server, () => new LastingWaits());
      await waits.examine(instance, isInternal(instance));
    }
    if (found.length > 0) addHolds(found);
  }

  /** Nothing shows where a forwarded port leads, so a container's server that stops answering is where it last was. */
  private async find({ address, instance: { server } }: Inspection): Promise<number | undefined> {
    const pid = await postmasterAt(address);
    if (pid === undefined && 'endpoint' in address) {
      const last = this.inContainers.get(server);
      return last && statOf(last)?.pid;
    }
    this.inContainers.set(server, pid !== undefined && hasOtherPids(pid) ? identify(pid) : undefined);
    return pid;
  }

  private memoryReaderFor(named: string, instance: Instance): MemoryReader | undefined {
    if (!instance.engine) return undefined;
    const key = `${named} ${instance.engine.family}`;
    const reader = this.memoryReaders.get(key) ?? driverOf(instance.engine).host?.memoryReader?.(instance);
    if (reader) this.memoryReaders.set(key, reader);
    return reader;
  }
}

const isInternal = (instance: Instance): boolean =>
  hostSupportFor(instance).some((host) => host.isInternal?.(instance));

const isServersOwn = ({ type }: Backend): boolean => type !== 'client backend';

const factsOf = (stat: ProcessStat, instance: Instance): ProcessFacts => ({
  ...processFacts(stat),
  ...(isSeenFromOutside(instance) && { hostPid: stat.pid }),
});

async function addPhase(instance: Instance, postmaster: number | undefined): Promise<void> {
  if (postmaster === undefined || (isInternal(instance) && !instance.failure)) return;
  const phase = await readPhase(postmaster, instance.phase);
  if (phase) instance.phase = phase;
  else delete instance.phase;
}

/**
 * A start or a shutdown is the postmaster's wait, and mostly for processes that are no sessions.
 * At other times only a stopped one matters, since it may be why the server does not answer.
 */
function addBackground(instance: Instance, postmaster: number): void {
  const { backends, clock, phase } = instance;
  const own = { backend: { ...bareBackend(postmaster), type: 'postmaster' }, doing: '' };
  const listed = new Set(backends.map(({ pid }) => pid));
  const children = childrenOfPostmaster(postmaster).filter((child) => phase ?? isStopped(child));
  for (const { backend, doing } of [...(phase ? [own] : []), ...backgroundFromTitles(children, clock)]) {
    const stat = readStat(backend.pid);
    const pid = innermostPid(backend.pid);
    if (!stat || stat.state === 'Z' || listed.has(pid)) continue;
    backends.push({
      ...backend,
      pid,
      process: { ...factsOf(stat, instance), startTicks: stat.startTicks, ...(doing && { doing }) },
    });
  }
}

function addTitles(instance: Instance, postmaster: number): void {
  instance.source = 'titles';
  instance.backends = backendsFromTitles(childrenOfPostmaster(postmaster), instance.clock);
  if (isSeenFromOutside(instance))
    for (const backend of instance.backends) backend.pid = innermostPid(backend.pid);
  const [failure] = instance.blindSpots;
  if (!failure) return;
  failure.what += '; showing what process titles say';
  if (instance.phase)
    failure.fix = `connect again once it has ${instance.phase.name === 'stopping' ? 'been started again' : 'started'}`;
  if (isStopped(instance.postmaster))
    failure.fix = `its postmaster is stopped; resume it${shellPlaceOf(instance.postmaster?.container)}: kill -CONT ${postmaster}`;
}

/** The kernel's view of each backend that could be part of a wait. */
function addProcessFacts({ instance, lockers }: Inspection, postmaster: number): void {
  const withLocks = new Set(lockers);
  const everyoneCounts = instance.backends.some(({ waitEvent }) => waitEvent?.name === 'ProcSignalBarrier');
  const support = hostSupportFor(instance);
  const childKnownAs = childFinder(postmaster);
  let bystanders = 0;
  for (const backend of instance.backends) {
    const isBystander =
      backend.state === 'idle' &&
      !withLocks.has(backend.pid) &&
      !support.some((host) => host.mattersWhileIdle?.(backend));
    const onlyIfStopped = isBystander && !everyoneCounts && !instance.phase && backend.type !== 'walsender';
    if (onlyIfStopped && ++bystanders > BYSTANDERS_CHECKED) continue;
    const stat = childKnownAs(backend.pid);
    if (!stat || (onlyIfStopped && !isStopped(stat))) continue;
    const sleepsIn =
      stat.state === 'S' && !backend.waitEvent && !isIdle(backend) && kernelFunctionOf(stat.pid);
    backend.process = { ...factsOf(stat, instance), ...(sleepsIn && { sleepsIn }) };
    if (instance.source === 'titles') backend.process.startTicks = stat.startTicks;
  }
}
