import { ServerAgent } from '../agent/agent.js';
import { resolveTarget } from '../agent/connect/target.js';
import { Monitor } from '../collector/monitor.js';

export async function withMonitor<T>(
  servers: string[],
  stuckAfter: number | undefined,
  work: (monitor: Monitor) => Promise<T>,
): Promise<T> {
  const targets = (servers.length > 0 ? [...new Set(servers)] : ['']).map((server) => resolveTarget(server));
  const monitor = new Monitor(
    targets.map((target) => new ServerAgent(target)),
    stuckAfter,
  );
  try {
    return await work(monitor);
  } finally {
    monitor.close();
  }
}
