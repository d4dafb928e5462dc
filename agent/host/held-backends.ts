import type { ListedHold } from '../holds/hold.js';
import { listHolds } from '../holds/list.js';
import type { Instance } from '../observation/types.js';
import { machineId } from './proc/process.js';

/** The second test covers a lock taken through SQL, and a server in a container. */
const isOn = (hold: ListedHold, { postmaster, identity }: Instance): boolean =>
  (hold.postmaster === postmaster?.pid && postmaster.machine === machineId()) ||
  (identity?.startsWith(`${hold.serverStartedAt}/`) ?? false);

/** Marks the backends that `waitgraph hold` keeps, and names every hold on this host that nobody supervises. */
export function addHolds(instances: Instance[]): void {
  for (const hold of listHolds()) {
    const { id, pid, state, expired } = hold;
    const instance = instances.find((candidate) => isOn(hold, candidate));
    const backend = instance?.backends.find((candidate) => candidate.pid === pid);
    const leftMillis = expired ? null : Math.max(0, hold.leaseEndsAt - Date.now());
    if (backend) backend.hold = { id, state, leftMillis };
    if (!expired) continue;
    const { blindSpots } = instance ?? instances[0]!;
    const what = `a hold has expired, but pid ${pid}${instance ? '' : ` of ${hold.server ?? 'this host'}`} is still ${state}`;
    if (blindSpots.every((spot) => spot.what !== what))
      blindSpots.push({ what, fix: 'run waitgraph release on that host, as the user who made the hold' });
  }
}
