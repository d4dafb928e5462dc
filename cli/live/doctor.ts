import { distinct } from '../../agent/collections.js';
import { labelOf } from '../../agent/connect/endpoint.js';
import { resolveTarget } from '../../agent/engines/postgresql/connect/target.js';
import { askSignalRights } from '../../agent/engines/postgresql/sql/signal-rights.js';
import type { LinkedVerdict } from '../../collector/verdict/verdict.js';
import { doctorReport } from '../../tui/reports/doctor.js';

/** Only servers that have just answered are asked again: another failed login could lock an account. */
export async function examine(servers: string[], verdict: LinkedVerdict): Promise<string> {
  const answered = new Set(
    verdict.instances.filter(({ source, pooler }) => source === 'sql' && !pooler).map(({ server }) => server),
  );
  const targets = (servers.length > 0 ? distinct(servers) : [''])
    .map((server) => resolveTarget(server))
    .filter(({ endpoints }) => endpoints.some((endpoint) => answered.has(labelOf(endpoint))));
  return doctorReport(verdict, await Promise.all(targets.map(askSignalRights)));
}
