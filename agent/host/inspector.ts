import { remember } from '../collections.js';
import type { MemoryReader } from '../engines/driver.js';
import { driverOf, hostSupportFor } from '../engines/drivers.js';
import { isStopped, type Instance } from '../observation/types.js';
import { addHolds } from './held-backends.js';
import { postmasterAt, type Inspecting, type Address, type Inspection } from './inspection.js';
import { LastingWaits } from './proc/lasting-waits.js';
import { childrenOfPostmaster } from './proc/postmaster.js';
import { machineId, processFacts, readStat } from './proc/process.js';
import { backendsFromTitles } from './proc/titles.js';

/** Adds what /proc and process memory show, on the host where it runs. */
export class HostInspector implements Inspecting {
  private readonly memoryReaders = new Map<string, MemoryReader>();
  private readonly lastingWaits = new Map<string, LastingWaits>();

  async locate(addresses: Address[]): Promise<(string | null)[]> {
    const postmasters = await Promise.all(addresses.map(postmasterAt));
    return postmasters.map((pid) => (pid === undefined ? null : machineId()));
  }

  async inspect(named: string, sites: Inspection[]): Promise<void> {
    const postmasters = await Promise.all(sites.map(({ address }) => postmasterAt(address)));
    const memory = sites[0] && this.memoryReaderFor(named, sites[0].instance);
    // Nothing is awaited in this loop, so that all processes are read at nearly one moment.
    memory?.beginLook();
    const found = sites.flatMap((site, index) => {
      const pid = postmasters[index];
      if (pid === undefined) return [];
      const { instance } = site;
      instance.postmaster = { machine: machineId(), pid, state: readStat(pid)?.state ?? '' };
      if (instance.source === 'none') addTitles(instance, pid);
      addProcessFacts(site, pid);
      if (memory) instance.blindSpots.push(...memory.read(pid, instance));
      return instance;
    });
    for (const instance of found) {
      if (hostSupportFor(instance).some((host) => host.isInternal?.(instance))) continue;
      await remember(this.lastingWaits, instance.server, () => new LastingWaits()).examine(instance);
    }
    if (found.length > 0) addHolds(found);
  }

  private memoryReaderFor(named: string, instance: Instance): MemoryReader | undefined {
    if (!instance.engine) return undefined;
    const key = `${named} ${instance.engine.family}`;
    const reader = this.memoryReaders.get(key) ?? driverOf(instance.engine).host.memoryReader?.(instance);
    if (reader) this.memoryReaders.set(key, reader);
    return reader;
  }
}

function addTitles(instance: Instance, postmaster: number): void {
  instance.source = 'titles';
  instance.backends = backendsFromTitles(childrenOfPostmaster(postmaster), instance.clock);
  const failure = instance.blindSpots[0]!;
  failure.what += '; showing what process titles say';
  if (isStopped(instance.postmaster))
    failure.fix = `its postmaster is stopped; resume it: kill -CONT ${postmaster}`;
}

/** The kernel's view of each backend that could be part of a wait. */
function addProcessFacts({ instance, lockers }: Inspection, postmaster: number): void {
  const withLocks = new Set(lockers);
  const everyoneCounts = instance.backends.some(({ waitEvent }) => waitEvent?.name === 'ProcSignalBarrier');
  const support = hostSupportFor(instance);
  for (const backend of instance.backends) {
    const isBystander =
      backend.state === 'idle' &&
      !withLocks.has(backend.pid) &&
      !support.some((host) => host.mattersWhileIdle?.(backend));
    if (isBystander && !everyoneCounts) continue;
    const stat = readStat(backend.pid);
    if (stat?.parent === postmaster) backend.process = processFacts(stat);
  }
}
