import { EventEmitter, once } from 'node:events';
import { holdOnHost } from '../agent/holds/run.js';
import { probeObstacle } from '../agent/probes/obstacles.js';
import { Catalog } from '../agent/engines/postgresql/sql/catalog.js';
import { resolveForServer } from '../collector/tracing/selection.js';
import { createTable } from './postgres-locks.js';
import type { Sample } from './stage.js';

const LEASE_MILLIS = 600_000;
const PATIENCE_MILLIS = 30_000;

let releaseHold = (): Promise<void> => Promise.resolve();

export const HELD_REFRESH: Sample & { obstacle(): string | undefined; tidy(): Promise<void> } = {
  name: 'held-refresh',
  engine: 'PostgreSQL',
  about: 'a probe stops a REFRESH just before it lets go of its lock, and a reader queues',
  finding: 'blocked',
  obstacle: probeObstacle,
  tidy: () => releaseHold(),

  async stage(stage) {
    await createTable(stage);
    await stage.admin.query('create materialized view totals as select sum(v) from t');
    const catalog = new Catalog(stage.uri, {});
    const selection = { relation: ['totals'], mode: ['AccessExclusiveLock'] };
    const resolved = await resolveForServer(catalog, selection, 'hold').finally(() => catalog.close());

    const events = new EventEmitter();
    const ending = new AbortController();
    const hold = holdOnHost(
      {
        kind: 'stop',
        ...resolved,
        moment: 'release',
        count: 1,
        patienceMillis: PATIENCE_MILLIS,
        leaseMillis: LEASE_MILLIS,
      },
      ({ event }) => events.emit(event),
      ending.signal,
    );
    releaseHold = () => {
      ending.abort();
      return hold.catch(() => undefined);
    };
    await Promise.race([once(events, 'armed'), hold]);
    const holding = once(events, 'holding');
    const a = (await stage.actor('nightly')).start('refresh materialized view totals');
    await Promise.race([holding, hold]);
    return { a, b: await (await stage.actor('web')).block('select * from totals') };
  },
};
