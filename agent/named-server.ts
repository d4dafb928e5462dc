import type { Target } from './connect/target.js';
import { InstanceWatcher, refuseIfConnectionsHang } from './instance.js';
import { openSession } from './open-session.js';

const CONNECT_TIMEOUT_MILLIS = 4000;

/** The connection to a server that the user named. */
export function watchNamedServer(target: Target): InstanceWatcher {
  return new InstanceWatcher(
    target.endpoints[0],
    (signal) => openSession(target, signal, (endpoint) => refuseIfConnectionsHang(endpoint, target)),
    CONNECT_TIMEOUT_MILLIS,
  );
}
