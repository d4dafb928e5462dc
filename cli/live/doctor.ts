import { distinct } from '../../agent/collections.js';
import { labelOf } from '../../agent/connect/endpoint.js';
import { isMariadbUri } from '../../agent/engines/mariadb/uri.js';
import { resolveTarget } from '../../agent/engines/postgresql/connect/target.js';
import { askSignalRights } from '../../agent/engines/postgresql/sql/signal-rights.js';
import { sawAServer } from '../../collector/verdict/reach.js';
import type { HostOptions } from '../../collector/watch/agent-plan.js';
import { withMonitor } from '../../collector/watch/with-monitor.js';
import { doctorReport } from '../../tui/reports/doctor.js';
import { EXIT } from '../io/process.js';

export async function doctor(servers: string[], options: HostOptions): Promise<void> {
  const verdict = await withMonitor(servers, options, (monitor) => monitor.next());
  // Only servers that have just answered are asked again: another failed login could lock an account.
  const answered = new Set(
    verdict.instances.filter(({ source, pooler }) => source === 'sql' && !pooler).map(({ server }) => server),
  );
  const targets = (servers.length > 0 ? distinct(servers) : [''])
    .filter((server) => !isMariadbUri(server))
    .map((server) => resolveTarget(server))
    .filter(({ endpoints }) => endpoints.some((endpoint) => answered.has(labelOf(endpoint))));
  process.stdout.write(doctorReport(verdict, await Promise.all(targets.map(askSignalRights))));
  if (!sawAServer(verdict)) process.exitCode = EXIT.failed;
}
