import { openConnection } from './connect/open.js';
import { passwordFor, type Target } from './connect/target.js';
import { InstanceWatcher, refuseIfStartupsQueue } from './instance.js';
import { Names } from './sql/names.js';
import { openGreenplum, openSession } from './sql/session.js';

const CONNECT_TIMEOUT_MILLIS = 4000;

/** The connection to a server that the user named, and the names of its objects in any of its databases. */
export function watchNamedServer(target: Target): { watcher: InstanceWatcher; names: Names } {
  const watcher = new InstanceWatcher(
    target.endpoints[0],
    (signal) => openSession(target, signal, (endpoint) => refuseIfStartupsQueue(endpoint, target.database)),
    CONNECT_TIMEOUT_MILLIS,
  );
  const names = new Names((database, signal) => {
    const { endpoint, engine } = watcher;
    const other = { ...target, database, fallbackPassword: () => passwordFor(target, endpoint) };
    return engine!.family === 'postgresql'
      ? openConnection(other, endpoint, '', signal)
      : openGreenplum(other, endpoint, engine!.family, 'utility', signal);
  });
  return { watcher, names };
}
