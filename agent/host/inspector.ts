import { remember } from '../collections.js';
import { ADAPTERS, ExecutorReader } from '../engines/greenplum/executors.js';
import { isStopped, type Instance } from '../observation/types.js';
import { LastingWaits } from './proc/lasting-waits.js';
import { childrenOfPostmaster } from './proc/postmaster.js';
import { machineId, processFacts, readStat } from './proc/process.js';
import { backendsFromTitles } from './proc/titles.js';
import { addHolds } from './held-backends.js';
import { postmasterAt, type Address, type Inspecting, type Site } from './site.js';

/** Adds what /proc and process memory show, on the host where it runs. */
export class HostInspector implements Inspecting {
  private readonly executors = new Map<string, ExecutorReader>();
  private readonly lastingWaits = new Map<string, LastingWaits>();

  async locate(addresses: Address[]): Promise<(string | null)[]> {
    const postmasters = await Promise.all(addresses.map(postmasterAt));
    return postmasters.map((pid) => (pid === undefined ? null : machineId()));
  }

  async inspect(named: string, sites: Site[]): Promise<void> {
    const postmasters = await Promise.all(sites.map(({ address }) => postmasterAt(address)));
    const family = sites[0]?.instance.cluster && sites[0].instance.engine?.family;
    const adapter = family && ADAPTERS[family];
    const executors =
      adapter && remember(this.executors, `${named} ${family}`, () => new ExecutorReader(adapter));
    // Nothing is awaited in this loop, so that all processes are read at nearly one moment.
    if (executors) executors.beginLook();
    const found = sites.flatMap((site, index) => {
      const pid = postmasters[index];
      if (pid === undefined) return [];
      const { instance } = site;
      instance.postmaster = { machine: machineId(), pid, state: readStat(pid)?.state ?? '' };
      if (instance.source === 'none') addTitles(instance, pid);
      addProcessFacts(site, pid);
      if (executors) instance.blindSpots.push(...executors.read(pid, instance));
      return instance;
    });
    // A segment's only client is its coordinator.
    for (const instance of found.filter(({ segment }) => (segment ?? -1) < 0))
      await remember(this.lastingWaits, named, () => new LastingWaits()).examine(instance);
    if (found.length > 0) addHolds(found);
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
function addProcessFacts({ instance, lockers }: Site, postmaster: number): void {
  const withLocks = new Set(lockers);
  const everyoneCounts = instance.backends.some(({ waitEvent }) => waitEvent?.name === 'ProcSignalBarrier');
  for (const backend of instance.backends) {
    const isBystander = backend.state === 'idle' && backend.session === null && !withLocks.has(backend.pid);
    if (isBystander && !everyoneCounts) continue;
    const stat = readStat(backend.pid);
    if (stat?.parent === postmaster) backend.process = processFacts(stat);
  }
}
