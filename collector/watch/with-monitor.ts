import { ServerAgent } from '../../agent/agent.js';
import { resolveTarget } from '../../agent/connect/target.js';
import { Hosts } from '../../agent/host/hosts.js';
import { agentPlan, type HostOptions } from './agent-plan.js';
import { Monitor } from './monitor.js';

export async function withMonitor<T>(
  servers: string[],
  options: HostOptions & { stuckAfter?: number },
  work: (monitor: Monitor) => Promise<T>,
): Promise<T> {
  const targets = (servers.length > 0 ? [...new Set(servers)] : ['']).map((server) => resolveTarget(server));
  const hosts = new Hosts(await agentPlan(options));
  const monitor = new Monitor(
    targets.map((target) => new ServerAgent(target, hosts)),
    options.stuckAfter,
  );
  try {
    return await work(monitor);
  } finally {
    monitor.close();
    hosts.close();
  }
}
