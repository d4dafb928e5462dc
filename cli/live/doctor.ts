import { sawAServer } from '../../collector/verdict/reach.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { doctorReport } from '../../tui/reports/doctor.js';
import { EXIT } from '../io/process.js';

export const doctor = (servers: string[], options: HostOptions): Promise<void> =>
  withMonitor(servers, options, async (monitor) => {
    const verdict = await monitor.next();
    process.stdout.write(doctorReport(verdict, await monitor.signalRights()));
    if (!sawAServer(verdict)) process.exitCode = EXIT.failed;
  });
