import type { LiveTelemetry } from '../../collector/telemetry/live.js';
import { warn } from '../io/process.js';

export interface TelemetryOptions {
  otlp?: boolean;
  keepLiterals?: boolean;
}

/** Without `--otlp`, OpenTelemetry is not even loaded, whatever the environment says. */
export async function withTelemetry<T>(
  { otlp, keepLiterals }: TelemetryOptions,
  work: (telemetry: LiveTelemetry | undefined) => Promise<T>,
): Promise<T> {
  if (!otlp) return work(undefined);
  const telemetry = new (await import('../../collector/telemetry/live.js')).LiveTelemetry(keepLiterals, warn);
  try {
    return await work(telemetry);
  } finally {
    await telemetry.close();
    if (telemetry.trouble) warn(telemetry.trouble);
  }
}
