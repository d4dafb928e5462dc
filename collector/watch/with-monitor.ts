import { environmentWith } from '../../agent/connect/password-command.js';
import { agentFor } from '../../agent/engines/agents.js';
import { Hosts } from '../../agent/host/hosts.js';
import type { Criteria } from '../verdict/verdict.js';
import { agentPlan, type HostOptions } from './agent-plan.js';
import { Monitor } from './monitor.js';

export interface MonitorOptions extends HostOptions, Criteria {
  passwordCommand?: string;
  /** No user can set it. It is shorter in tests of hangs that stand still. */
  lookGapMillis?: number;
}

/** Nothing connects until the first look. `close` may be called more than once. */
export async function openMonitor(
  servers: readonly string[],
  options: MonitorOptions,
): Promise<{ monitor: Monitor; close: () => void }> {
  const makers = await Promise.all(
    (servers.length > 0 ? [...new Set(servers)] : ['']).map((server) =>
      agentFor(server, environmentWith(options)),
    ),
  );
  const hosts = new Hosts(await agentPlan(options));
  const monitor = new Monitor(
    makers.map((make) => make(hosts)),
    options,
    options.lookGapMillis,
  );
  const close = (): void => {
    monitor.close();
    hosts.close();
  };
  return { monitor, close };
}

export async function withMonitor<T>(
  servers: readonly string[],
  options: MonitorOptions,
  work: (monitor: Monitor) => Promise<T>,
): Promise<T> {
  const { monitor, close } = await openMonitor(servers, options);
  try {
    return await work(monitor);
  } finally {
    close();
  }
}
