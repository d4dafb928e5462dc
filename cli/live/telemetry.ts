import type { LiveTelemetry } from '../../collector/telemetry/live.js';
import type { Criteria } from '../../collector/verdict/verdict.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import type { Monitor } from '../../collector/watch/monitor.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { warn } from '../io/process.js';

export interface LiveOptions extends HostOptions, Criteria {
  otlp?: boolean;
  keepLiterals?: boolean;
}

/** Without `--otlp`, OpenTelemetry is not even loaded, whatever the environment says. */
export async function withMonitorAndTelemetry<T>(
  servers: string[],
  options: LiveOptions,
  work: (monitor: Monitor, telemetry?: LiveTelemetry) => Promise<T>,
): Promise<T> {
  if (!options.otlp) return withMonitor(servers, options, work);
  const { LiveTelemetry } = await import('../../collector/telemetry/live.js');
  const telemetry = new LiveTelemetry(options.keepLiterals, warn);
  try {
    return await withMonitor(servers, options, (monitor) => work(monitor, telemetry));
  } finally {
    await telemetry.close();
    if (telemetry.trouble) warn(telemetry.trouble);
  }
}
