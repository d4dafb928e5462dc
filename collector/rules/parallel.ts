import { distinct, groupBy } from '../../agent/collections.js';
import { ownerOf, statementWait } from '../graph.js';
import { inSameStatement, type Scene } from '../scene.js';

/** A parallel query cannot end while one of its workers waits for a lock. */
export function addParallelWaits(scene: Scene): void {
  const locked = scene.processes.filter(
    ({ backend, wait }) => backend!.leaderPid && backend!.session === null && wait?.kind === 'lock',
  );
  for (const [leader, workers] of groupBy(locked, ownerOf)) {
    if (workers.includes(leader)) continue;
    if (leader.wait?.queue) {
      const { wait } = leader;
      const elsewhere = workers.filter((worker) => worker.wait!.what !== wait.what);
      wait.on = distinct([...wait.on, ...elsewhere]);
      leader.wait.queue.holders.push(...elsewhere);
    } else if (leader.backend!.waitEvent?.type === 'IPC' && inSameStatement(leader)) {
      const waitedMillis = Math.min(...workers.map((worker) => worker.wait!.waitedMillis ?? 0));
      leader.wait = statementWait(leader, {
        kind: 'parallel',
        on: workers,
        what: 'its parallel workers',
        evidence: 'inferred',
        waitedMillis,
      });
    }
  }
}
