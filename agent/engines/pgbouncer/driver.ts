import type { InstanceWatcher } from '../postgresql/family/instance.js';
import type { EngineDriver, ServerWatch } from '../postgresql/family/driver.js';
import { readConsole, recogniseConsole, type ConsoleFacts } from './console.js';
import { PoolReader } from './pools.js';

function watchConsole(watcher: InstanceWatcher): ServerWatch<ConsoleFacts> {
  const pools = new PoolReader();
  return {
    observe(reading) {
      if ('error' in reading) return Promise.resolve([watcher.observeFailure(reading)]);
      const instance = {
        ...watcher.blank(),
        source: 'sql' as const,
        clock: reading.answeredAt,
        port: Number(reading.settings.get('listen_port')),
        pooler: pools.next(reading),
      };
      return Promise.resolve([{ instance, address: { endpoint: watcher.endpoint } }]);
    },
    close: () => undefined,
  };
}

export const PGBOUNCER_DRIVER: EngineDriver<ConsoleFacts> = {
  name: 'PgBouncer',
  families: ['pgbouncer'],
  isCluster: false,
  recognise: recogniseConsole,
  read: readConsole,
  watch: (_target, named) => watchConsole(named),
};
