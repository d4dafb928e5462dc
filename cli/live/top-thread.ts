/** The thread that watches for `top`: its connections, probes and telemetry, and the judging of each look. */
import { writeSync } from 'node:fs';
import { parentPort, workerData } from 'node:worker_threads';
import { InputError, messageOf } from '../../agent/errors.js';
import { orNothing } from '../../agent/host/proc/process.js';
import { serveDashboard } from '../../tui/dashboard/sources/thread.js';
import { EXIT, warn } from '../io/process.js';
import { firstLook } from './failures.js';
import { withProbes } from './probing.js';
import { withMonitorAndTelemetry } from './telemetry.js';
import type { TopOptions } from './top.js';

const { servers, options } = workerData as { servers: string[]; options: TopOptions };

// A thread's own stream goes through the main thread, and could arrive after that has taken over the screen.
process.stderr.write = (text: string): boolean => orNothing(() => writeSync(2, text)) !== undefined;

try {
  await withMonitorAndTelemetry(servers, options, async (monitor, telemetry) => {
    if (!(await firstLook(monitor))) return;
    await withProbes(monitor, options, (probes) =>
      serveDashboard(parentPort!, {
        monitor,
        probes,
        telemetry,
        keepLiterals: options.keepLiterals,
        intervalMillis: options.interval,
      }),
    );
  });
} catch (error) {
  // Any other error is printed by the main thread, once it has left the dashboard. It could not tell this class.
  if (!(error instanceof InputError)) throw error;
  warn(messageOf(error));
  process.exitCode = EXIT.badUsage;
}
// In a thread this ends only the thread, whatever is still pending in it.
process.exit();
