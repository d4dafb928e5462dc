import { LOCAL_HOST, type ProbeHost } from '../agent/probe/host.js';

/** The hosts that a command traces, holds or releases on. */
export function probeHosts(server: string | undefined, options: object): Promise<ProbeHost[]> {
  void [server, options];
  return Promise.resolve([LOCAL_HOST]);
}
